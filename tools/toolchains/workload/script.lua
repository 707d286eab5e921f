-- Calls, tables, strings, sorting, errors and coroutines. Nothing depends on an address or the time.
local function fibonacci(n)
  if n < 2 then return n end
  return fibonacci(n - 1) + fibonacci(n - 2)
end

local words, counts, seed = {}, {}, 1
for index = 1, 600 do
  seed = (seed * 1103515245 + 12345) % 2147483648
  words[index] = string.format("%s%d", string.rep("ab", seed % 3 + 1), seed % 97)
end
for word in table.concat(words, " "):gmatch("%a+%d+") do
  counts[word] = (counts[word] or 0) + 1
end
table.sort(words, function(one, other) return counts[one] > counts[other] end)

local squares = coroutine.wrap(function()
  for index = 1, 200 do coroutine.yield(index * index) end
end)
local sum, failures = 0, 0
for index = 1, 200 do
  sum = sum + squares() + math.floor(index / 3)
  if not pcall(function() assert(index % 20 ~= 0) end) then failures = failures + 1 end
end

print(fibonacci(18), counts[words[1]], sum, failures)
