"use strict";

// A browser shows no answer that comes before its upload ends, so the server's refusal would go unseen.
for (const input of document.querySelectorAll("input[type=file]")) {
  input.addEventListener("change", () => {
    const most = Number(document.body.dataset.mostBytes);
    input.setCustomValidity(input.files[0]?.size > most ? `The limit is ${most / 2 ** 30} GiB. Keep only the columns that are needed.` : "");
    input.reportValidity();
  });
}

for (const button of document.querySelectorAll("[data-chooses]")) {
  const input = document.getElementById(button.dataset.chooses);
  button.addEventListener("click", () => {
    input.onchange = () => input.form.requestSubmit();
    input.click();
  });
}

for (const list of document.querySelectorAll(".ticks")) {
  const boxes = [...list.querySelectorAll("input")];
  let last = 0;
  boxes.forEach((box, place) => box.addEventListener("click", (event) => {
    if (event.shiftKey) boxes.slice(Math.min(last, place), Math.max(last, place) + 1).forEach((own) => { own.checked = box.checked; });
    last = place;
  }));
  for (const button of list.parentNode.querySelectorAll("[data-ticks]")) {
    button.addEventListener("click", () => boxes.forEach((box) => { box.checked = button.dataset.ticks === "all"; }));
  }
}

async function follow(bar) {
  const stage = document.getElementById("stage");
  const started = Date.now();
  try {
    for (;;) {
      const progress = await (await fetch(bar.dataset.from)).json();
      if (progress.finished) return location.replace(location.href);
      if (stage.textContent !== progress.stage) stage.textContent = progress.stage;
      if (progress.total) bar.value = progress.done / progress.total;
      else bar.removeAttribute("value");
      document.getElementById("elapsed").textContent = `${Math.round((Date.now() - started) / 1000)} s`;
    }
  } catch {
    stage.textContent = "The app no longer answers about this file. Reload the page, or start itemlens app again.";
  }
}

document.querySelectorAll("progress[data-from]").forEach(follow);
