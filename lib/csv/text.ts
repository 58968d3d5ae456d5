const FORMULA = /^\s*[=+\-@＝＋－＠]/;
/** What a spreadsheet leaves of a long barcode. */
export const ROUNDED_NUMBER = /^\d([.,]\d+)?E\+\d+$/i;
export const FORMULA_ERROR = /^#(N\/A|NV|NAME\?|[A-Z/0]+!)$/;
export const INVISIBLE_END = /^\p{Cf}|\p{Cf}$/u;
export const TOTALS_LABEL = /^((grand |sub)?totals?|sum|summe|gesamt):?$/i;

/** Apostrophes in front are ignored, so that a SKU that really starts with one survives too. */
function needsGuard(text: string): boolean {
  const bare = text.replace(/^'+/, '');
  return [FORMULA, FORMULA_ERROR, INVISIBLE_END, ROUNDED_NUMBER, TOTALS_LABEL].some((pattern) =>
    pattern.test(bare),
  );
}

/** Marks as plain text whatever a spreadsheet would run, or an import would take for damage. */
export const guardText = (text: string): string => (needsGuard(text) ? `'${text}` : text);

export const unguardText = (cell: string): string =>
  cell.startsWith("'") && needsGuard(cell) ? cell.slice(1) : cell;
