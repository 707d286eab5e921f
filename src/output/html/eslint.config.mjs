import js from "@eslint/js";

const parsesMarkup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  {
    languageOptions: { sourceType: "script" },
    rules: {
      // The scripts share one scope, in which tsc checks every name.
      "no-undef": "off",
      "no-restricted-properties": ["error", ...parsesMarkup.map((property) => ({ property }))],
      eqeqeq: "error",
      "prefer-const": "error",
    },
  },
];
