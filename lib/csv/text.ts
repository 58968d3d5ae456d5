/**
 * What a spreadsheet would take for a formula, or what looks like a number that one has already rounded.
 * Apostrophes in front are part of the match, so that a SKU that really starts with one survives too.
 */
const NEEDS_GUARD = /^'*(\s*[=+\-@＝＋－＠]|\d([.,]\d+)?E\+\d+$)/i;

export const guardText = (text: string): string => (NEEDS_GUARD.test(text) ? `'${text}` : text);

export const unguardText = (cell: string): string =>
  cell.startsWith("'") && NEEDS_GUARD.test(cell) ? cell.slice(1) : cell;

export const isRoundedNumber = (cell: string): boolean => /^\d([.,]\d+)?E\+\d+$/i.test(cell);
