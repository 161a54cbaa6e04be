"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const asOpened = document.documentElement.outerHTML;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const button = (label, onclick) => make("button", { type: "button", onclick }, label);

function download(name, blob) {
  make("a", { href: URL.createObjectURL(blob), download: name }).click();
}

for (const table of all("table.sortable")) {
  const headings = all("thead th", table);
  headings.forEach((heading, column) => heading.querySelector("button").addEventListener("click", () => {
    const isRanked = heading.classList.contains("ranked");
    const sorted = heading.getAttribute("aria-sort");
    const isRising = sorted ? sorted === "descending" : !isRanked;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", isRising ? "ascending" : "descending");
    const order = new Intl.Collator(undefined, { numeric: true });
    const keyed = all("tbody tr", table).map((row) => [row.cells[column].dataset.value ?? row.cells[column].textContent, row]);
    const compare = isRanked || heading.classList.contains("number") ? (a, b) => a - b : order.compare;
    // Blanks go last in both directions.
    keyed.sort(([a], [b]) => (a === "") - (b === "") || (isRising ? 1 : -1) * compare(a, b));
    table.tBodies[0].append(...keyed.map(([, row]) => row));
  }));
}

// Only the screen's styles hide a filtered row, so that a printed table is always whole.
for (const block of all(".filterable")) {
  const filter = () => {
    const text = block.querySelector("input").value.trim().toLowerCase();
    const menus = all("select", block).filter((menu) => menu.value);
    const rows = all("tbody tr", block);
    const isWanted = (row) => row.cells[0].textContent.toLowerCase().includes(text) && menus.every((menu) => row.dataset[menu.dataset.key] === menu.value);
    const shown = rows.filter((row) => !row.classList.toggle("filtered", !isWanted(row)));
    block.querySelector(".count").textContent = `${shown.length} of ${rows.length} rows`;
  };
  block.addEventListener("input", filter);
  filter();
}

const PNG_WIDTH = 1680; // 300 dots an inch across a journal's page

function standingAlone(drawing) {
  const copy = drawing.cloneNode(true);
  const { width, height } = drawing.viewBox.baseVal;
  copy.setAttribute("width", `${width}pt`);
  copy.setAttribute("height", `${height}pt`);
  copy.setAttribute("style", "font-family: sans-serif; background: #fff");
  return new XMLSerializer().serializeToString(copy);
}

async function asPng(drawing) {
  const image = make("img", { src: `data:image/svg+xml,${encodeURIComponent(standingAlone(drawing))}` });
  await image.decode();
  const canvas = make("canvas", { width: PNG_WIDTH, height: Math.round(PNG_WIDTH * image.height / image.width) });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

for (const drawing of all("figure > svg")) {
  const about = drawing.getAttribute("aria-label") || "figure";
  const name = about.split(": ")[0].replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80);
  const buttons = [
    button("SVG", () => download(`${name}.svg`, new Blob([standingAlone(drawing)], { type: "image/svg+xml" }))),
    button("PNG", async () => download(`${name}.png`, await asPng(drawing))),
  ];
  buttons.forEach((own) => own.setAttribute("aria-label", `Save as ${own.textContent}: ${about}`));
  drawing.parentNode.append(make("div", { className: "saving screen" }, "Save as ", ...buttons));
}

// A row opens its item's card over the table, so that the reader keeps their place.
const viewer = document.getElementById("viewer");
if (viewer) {
  const place = document.createComment("the card's place");
  const putBack = () => {
    viewer.close();
    if (place.isConnected) place.replaceWith(viewer.querySelector(".card"));
  };
  document.getElementById("items").addEventListener("click", (event) => {
    const link = event.target.closest("tbody a");
    if (!link) return;
    event.preventDefault();
    putBack();
    const card = document.getElementById(link.hash.slice(1));
    card.replaceWith(place);
    viewer.append(card);
    viewer.showModal();
  });
  viewer.addEventListener("click", (event) => (event.target === viewer || event.target.closest("a")) && putBack());
  viewer.addEventListener("close", () => viewer.open || putBack());
  addEventListener("beforeprint", putBack);
}
