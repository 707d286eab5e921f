/* Runs one Lua script. */
#include <stdio.h>

#include "lauxlib.h"
#include "lualib.h"

int main(int count, char **arguments)
{
	lua_State *state = luaL_newstate();
	if (state == NULL || count != 2)
		return 2;
	luaL_openlibs(state);
	int failed = luaL_dofile(state, arguments[1]);
	if (failed)
		fprintf(stderr, "%s\n", lua_tostring(state, -1));
	lua_close(state);
	return failed;
}
