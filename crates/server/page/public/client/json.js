// Parses JSON without rounding large integers, because an approval must show exactly the number
// that the tool will receive.

const { rawJSON } = /** @type {{ rawJSON?: (text: string) => object }} */ (JSON);

/**
 * Works like `JSON.parse`, except that an integer too large for a double becomes raw JSON, which
 * `JSON.stringify` writes back unchanged.
 * @param {string} text
 */
export function parseJson(text) {
  // A reviver is slow, so use one only if the text contains a long number.
  return JSON.parse(text, /[:,[]\s*-?\d{16}/.test(text) ? keepDigits : undefined);
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source: string }} [context]
 */
function keepDigits(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && rawJSON && context ? rawJSON(context.source) : value;
}
