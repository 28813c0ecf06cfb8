// `.ci/run` installs these packages in the build folder, and names it in NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [js.configs.recommended, { languageOptions: { globals: globals.browser } }];
