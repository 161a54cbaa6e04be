// A committee's verdicts as data: where they are kept, their CSV form, and how two sets of them combine.

const BLANK = { decision: "", reasons: "", together: "", data: "" }; // `together` is the reasons given for the item's set
const CHOICES = ["keep", "revise", "remove", "split"];
const COLUMNS = ["item", "variable", "decision", "reasons", "data"];
const FORMULA = /^'*[=+\-@\t\r]/;

const idOf = (variable, item) => JSON.stringify([variable, item]);
const reasonsOf = (verdict) => [verdict.together, verdict.reasons].filter(Boolean).join("\n");
const isBlank = (verdict) => !verdict.decision && !reasonsOf(verdict);

// One entry of the browser's storage for each verdict of each report. A tab keeps no copy, and writes only what was
// changed in it, so it cannot erase another tab's work.
class Shelf {
  unkept = new Map(); // what the browser refused to store

  constructor(report) {
    this.report = report;
  }

  key(id) {
    return JSON.stringify(["itemlens verdict", this.report, id]);
  }

  read(id) {
    try {
      return { ...BLANK, ...(this.unkept.get(id) ?? JSON.parse(localStorage.getItem(this.key(id)))) };
    } catch {
      return BLANK;
    }
  }

  write(id, change) {
    const verdict = { ...this.read(id), ...change, time: Date.now() };
    try {
      if (isBlank(verdict)) localStorage.removeItem(this.key(id));
      else localStorage.setItem(this.key(id), JSON.stringify(verdict));
      this.unkept.delete(id);
    } catch {
      this.unkept.set(id, verdict);
    }
  }

  // Whether a question has had its answer in this report.
  isSettled(question) {
    return Boolean(this.read(`settled ${question}`).decision);
  }

  settle(question) {
    this.write(`settled ${question}`, { decision: "settled" });
  }

  // By report, the ids of the verdicts that the browser holds.
  static everything() {
    const reports = new Map();
    try {
      for (const key of Object.keys(localStorage).filter((own) => own.startsWith('["itemlens verdict",'))) {
        const [, report, id] = JSON.parse(key);
        if (id.startsWith("[")) reports.set(report, [...reports.get(report) ?? [], id]);
      }
    } catch {
      // Storage is switched off, which the first verdict will show.
    }
    return reports;
  }
}

function toCsv(verdicts) {
  const field = (text) => `"${(FORMULA.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const rows = verdicts.map(([id, verdict]) => {
    const [variable, item] = JSON.parse(id);
    return [item, variable, verdict.decision, reasonsOf(verdict), verdict.data];
  });
  return [COLUMNS, ...rows].map((row) => `${row.map(field).join(",")}\r\n`).join("");
}

// Rows as objects. A spreadsheet may have saved the file with another separator.
function fromCsv(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "gy");
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(cell)) {
    const value = (quoted?.replaceAll('""', '"') ?? plain).replaceAll("\r\n", "\n");
    rows.at(-1).push(value.startsWith("'") && FORMULA.test(value) ? value.slice(1) : value);
    if (end !== separator) rows.push([]);
  }
  const header = rows.shift().map((name) => name.trim().toLowerCase());
  if (!header.includes("item") || !header.includes("decision")) return null;
  return rows.map((row) => Object.fromEntries(COLUMNS.map((name) => [name, row[header.indexOf(name)] ?? ""])));
}

const overruled = (verdict) => `[Not taken: ${verdict.decision}] ${reasonsOf(verdict)}`.trim();

function disagree(mine, theirs) {
  const differ = mine.decision && theirs.decision && mine.decision !== theirs.decision;
  return Boolean(differ) && !reasonsOf(mine).includes(overruled(theirs));
}

// The first's decision, if it has one, and every word of both.
function combined(first, second) {
  const isOverruled = first.decision && second.decision && first.decision !== second.decision;
  const added = isOverruled ? overruled(second) : reasonsOf(second);
  const decision = first.decision || second.decision;
  const data = isBlank(first) ? second.data : first.data;
  if (reasonsOf(first).includes(added)) return { ...first, decision, data };
  if (added.includes(reasonsOf(first))) return { ...second, decision, data, ...isOverruled && { together: "", reasons: added } };
  return { ...first, decision, data, reasons: [first.reasons, added].filter(Boolean).join("\n") };
}
