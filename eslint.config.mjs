import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    // page.html joins the files in one function, so they share their top-level names. tsc finds an undefined one.
    languageOptions: { sourceType: "script" },
    rules: {
      "no-undef": "off",
      "no-unused-vars": ["error", { vars: "local" }],
      "no-eval": "error",
      "no-restricted-properties": ["error", { property: "innerHTML" }, { property: "insertAdjacentHTML" }],
      eqeqeq: "error",
      "prefer-const": "error",
    },
  },
];
