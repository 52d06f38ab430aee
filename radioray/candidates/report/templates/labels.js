// A person's labels: kept in the browser's storage, and written and read as CSV.

const LABEL_COLUMNS = ["id", "label", "note", "source_name", "start_mjd", "beam", "frequency_mhz", "drift_hz_s", "verdict", "rank", "observations"];
// As in exports/csv.py: where a spreadsheet may start a cell, and what starts a formula. Apostrophes
// that are there already get one more, so that reading can always take one off.
const FORMULA = /(^|[;\t\r\n])(?='*[ "]*[=+\-@＝＋－＠])|^(?='*[\t\r\n])/g;
const GUARDED_FORMULA = /(^|[;\t\r\n])'(?='*[ "]*[=+\-@＝＋－＠])|^'(?='*[\t\r\n])/g;
const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/;

// The labelled rows of one run, by id, with those of events that this page does not show.
// Each has its own key in the storage, so that two tabs can't undo each other's work.
class Labels {
  rows = new Map();
  // Whether a change is in neither the storage nor a saved file.
  isAtRisk = false;

  constructor(run, onChangeElsewhere) {
    this.prefix = `radioray/${run}/`;
    const take = (key, text) => {
      if (key?.startsWith(this.prefix)) this.#hold(key.slice(this.prefix.length), JSON.parse(text));
    };
    withStorage((storage) => Object.entries(storage).forEach(([key, text]) => take(key, text)));
    addEventListener("storage", (change) => {
      take(change.key, change.newValue);
      onChangeElsewhere();
    });
  }

  // Keep a row, or forget it if it has neither a label nor a note.
  set(row) {
    const kept = row.label || row.note ? row : null;
    const key = this.prefix + row.id;
    this.#hold(row.id, kept);
    if (!withStorage((storage) => (kept ? storage.setItem(key, JSON.stringify(kept)) : storage.removeItem(key)))) this.isAtRisk = true;
  }

  #hold(id, row) {
    if (row) this.rows.set(id, row);
    else this.rows.delete(id);
  }
}

// Use the browser's storage, and return whether that worked: it may be forbidden, or full.
function withStorage(use) {
  try {
    use(localStorage);
    return true;
  } catch {
    return false;
  }
}

function labelsToCsv(rows) {
  const cell = (text) => (NUMBER.test(text) || !text ? text : `"${text.replace(FORMULA, "$1'").replaceAll('"', '""')}"`);
  const lines = rows.map((row) => LABEL_COLUMNS.map((column) => cell(String(row[column] ?? ""))));
  return [LABEL_COLUMNS, ...lines].map((cells) => `${cells.join(",")}\r\n`).join("");
}

// Return a file's rows, or null if it is not a table of labels.
function labelsFromCsv(text) {
  const [header, ...lines] = csvLines(text);
  if (!header.includes("id") || !header.includes("label")) return null;
  const cell = (cells, column) => (cells[header.indexOf(column)] ?? "").replace(GUARDED_FORMULA, "$1");
  const rows = lines.map((cells) => Object.fromEntries(LABEL_COLUMNS.map((column) => [column, cell(cells, column)])));
  return rows.filter((row) => row.id && (row.label || row.note));
}

function csvLines(text) {
  const lines = [[]];
  for (const [, quoted, plain, end] of text.matchAll(/(?:"((?:[^"]|"")*)"|([^,\r\n]*))(,|\r\n?|\n|$)/gy)) {
    lines.at(-1).push(quoted?.replaceAll('""', '"') ?? plain);
    if (end !== ",") lines.push([]);
  }
  return lines;
}
