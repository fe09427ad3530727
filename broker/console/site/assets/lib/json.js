// Lays out JSON from its text. Parsing it into values would round big numbers, and drop repeated keys.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
/** Deeper levels are not indented further, or a small record could fill the memory with spaces. */
const MAX_INDENT = 24;

/** @typedef {{kind: "name" | "string" | "number" | "literal" | "plain", text: string}} Token */

/**
 * The tokens of an object or an array, with the space between them. Null for any other text.
 * @param {string} text
 * @param {{isIndented: boolean}} options
 * @returns {Token[] | null}
 */
export function layOutJson(text, { isIndented }) {
  if (!isJson(text)) return null;
  const words = text.match(TOKEN) ?? [];
  let depth = 0;
  const lineBreak = () => (isIndented ? `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}` : "");
  return words.map((word, i) => {
    if (isOpening(word)) {
      depth++;
      return { kind: "plain", text: isClosing(words[i + 1]) ? word : word + lineBreak() };
    }
    if (isClosing(word)) {
      depth--;
      return { kind: "plain", text: isOpening(words[i - 1]) ? word : lineBreak() + word };
    }
    if (word === ",") return { kind: "plain", text: `,${lineBreak() || " "}` };
    if (word === ":") return { kind: "plain", text: ": " };
    if (word.startsWith('"')) return { kind: words[i + 1] === ":" ? "name" : "string", text: word };
    return { kind: /^[tfn]/.test(word) ? "literal" : "number", text: word };
  });
}

/**
 * Rewrites an answer so that the `value` of each decoded key or value is a string that holds its JSON, digit for digit.
 * @param {string} answer
 */
export function quoteDecodedValues(answer) {
  const opening = /"decoded_(?:key|value)":\{/g;
  let [rewritten, copied] = ["", 0];
  while (opening.test(answer)) {
    const [start, end] = memberSpan(answer, opening.lastIndex, '"value"') ?? [];
    if (start === undefined || end === undefined) continue;
    rewritten += answer.slice(copied, start) + JSON.stringify(answer.slice(start, end));
    opening.lastIndex = copied = end;
  }
  return rewritten + answer.slice(copied);
}

/**
 * Where the value of an object's member begins and ends.
 * @param {string} text
 * @param {number} from Just inside the object.
 * @param {string} quotedName
 */
function memberSpan(text, from, quotedName) {
  const tokens = new RegExp(TOKEN);
  tokens.lastIndex = from;
  let [depth, start, previous] = [0, -1, ""];
  for (let match; depth >= 0 && (match = tokens.exec(text)); previous = match[0]) {
    const [word] = match;
    if (depth === 0 && start >= 0 && (word === "," || word === "}")) return [start, match.index];
    if (depth === 0 && word === ":" && previous === quotedName) start = tokens.lastIndex;
    depth += Number(isOpening(word)) - Number(isClosing(word));
  }
  return null;
}

/** @param {string} text */
function isJson(text) {
  if (!/^\s*[{[]/.test(text)) return false;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** @param {string | undefined} word */
function isOpening(word) {
  return word === "{" || word === "[";
}

/** @param {string | undefined} word */
function isClosing(word) {
  return word === "}" || word === "]";
}
