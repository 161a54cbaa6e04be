"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

for (const table of all("table.sortable")) {
  const headings = all("thead th", table);
  headings.forEach((heading, column) => heading.querySelector("button").addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const order = new Intl.Collator(undefined, { numeric: true });
    const keyed = all("tbody tr", table).map((row) => [row.cells[column].dataset.value ?? row.cells[column].textContent, row]);
    const compare = heading.classList.contains("number") ? (a, b) => a - b : order.compare;
    // Blanks go last in both directions.
    keyed.sort(([a], [b]) => (a === "") - (b === "") || sign * compare(a, b));
    table.tBodies[0].append(...keyed.map(([, row]) => row));
  }));
}

for (const block of all(".filterable")) {
  const filter = () => {
    const text = block.querySelector("input").value.trim().toLowerCase();
    const menus = all("select", block).filter((menu) => menu.value);
    const rows = all("tbody tr", block);
    for (const row of rows) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(text) || menus.some((menu) => row.dataset[menu.dataset.key] !== menu.value);
    }
    block.querySelector(".count").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
  };
  block.addEventListener("input", filter);
  filter();
}

const cards = document.getElementById("cards");
if (cards) {
  const decisionOf = (card) => [card.querySelector("input:checked")?.value ?? "", card.querySelector("textarea").value];
  // The browser remembers what was typed, so a reload in the middle of a meeting loses nothing.
  const remembered = (card, value) => {
    const key = JSON.stringify(["itemlens", cards.dataset.run, card.dataset.variable, card.dataset.item]);
    try {
      return value ? localStorage.setItem(key, JSON.stringify(value)) : JSON.parse(localStorage.getItem(key));
    } catch {
      return null; // storage is switched off
    }
  };
  for (const card of all(".card")) {
    const [choice, reasons] = remembered(card) ?? ["", ""];
    all("input", card).forEach((input) => { input.checked = input.value === choice; });
    card.querySelector("textarea").value = card.querySelector(".reasons").textContent = reasons;
    card.addEventListener("input", () => {
      card.querySelector(".reasons").textContent = decisionOf(card)[1];
      remembered(card, decisionOf(card));
    });
  }
  document.getElementById("save").addEventListener("click", () => {
    const field = (text) => `"${(/^[=+\-@\t\r]/.test(text) ? "'" + text : text).replaceAll('"', '""')}"`;
    const rows = [["item", "variable", "decision", "reasons"], ...all(".card").map((card) => [card.dataset.item, card.dataset.variable, ...decisionOf(card)])];
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeff" + rows.map((row) => row.map(field).join(",") + "\r\n").join("")], { type: "text/csv" }));
    link.download = "decisions.csv";
    link.click();
  });
}
