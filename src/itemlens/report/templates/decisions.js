// The forms in which verdicts are recorded, and the desk from which they are saved, loaded, cleared and passed on.

const desk = document.getElementById("desk");
if (desk) {
  // A rerun into the same place is the same report, whatever was mended in the data. Any other is only ever offered.
  const shelf = new Shelf(JSON.stringify([location.pathname, document.title, desk.dataset.name]));
  const theseData = `${desk.dataset.name} ${desk.dataset.hash}`;
  const isOfOtherData = (verdict) => Boolean(verdict.data) && !verdict.data.endsWith(desk.dataset.hash);
  const forms = new Map(all(".verdict").map((form) => [idOf(form.dataset.variable, form.closest(".card").dataset.item), form]));
  const sets = all(".together").map((form) => [form, [...forms].filter(([, own]) => own.dataset.set === form.closest(".card").id).map(([id]) => id)]);
  const held = () => [...forms.keys()].map((id) => [id, shelf.read(id)]);
  const recorded = () => held().filter(([, verdict]) => !isBlank(verdict));
  const asCsv = () => toCsv(held().filter(([id, verdict]) => "due" in forms.get(id).dataset || !isBlank(verdict)));
  const counted = (count, noun = "decision") => `${count} ${noun}${count === 1 ? "" : "s"}`;
  const nameOf = (id) => JSON.parse(id).reverse().join(" by ");
  const onShow = new Map();
  let lastSaved = null;

  // Questions and notices stand below the buttons, one for each topic.
  const questions = new Map();

  function drop(topic) {
    const hadFocus = questions.get(topic)?.contains(document.activeElement);
    questions.get(topic)?.remove();
    questions.delete(topic);
    if (hadFocus) document.getElementById("save").focus();
    document.getElementById("waiting").hidden = !desk.querySelector(".notice.asks");
  }

  function say(topic, text, answers = {}, lines = []) {
    drop(topic);
    const buttons = Object.entries(answers).map(([label, act]) => button(label, () => {
      drop(topic);
      act();
      show();
    }));
    const list = make("ul", {}, ...lines.map((line) => make("li", {}, line)));
    const asks = buttons.length && topic !== "done";
    const notice = make("div", { className: asks ? "notice asks" : "notice" }, make("p", {}, text), list, make("p", { className: "buttons" }, ...buttons));
    questions.set(topic, notice);
    document.getElementById("questions").append(notice);
    if (asks) document.getElementById("waiting").hidden = false;
    return notice;
  }

  function fill(form, decision, reasons) {
    all("input", form).forEach((input) => { input.checked = input.value === decision; });
    const box = form.querySelector("textarea");
    if (box.value !== reasons) box.value = reasons; // setting it would move the caret
    form.querySelector(".reasons").textContent = reasons;
  }

  function show() {
    const verdicts = held();
    const decidedCards = new Set();
    for (const [id, verdict] of verdicts) {
      const form = forms.get(id);
      if (!isBlank(verdict)) decidedCards.add(form.closest(".card"));
      if (onShow.get(id) === JSON.stringify(verdict)) continue; // this runs at each key stroke, for every item
      onShow.set(id, JSON.stringify(verdict));
      fill(form, verdict.decision, verdict.reasons);
      const remarks = [verdict.together && `For the set: ${verdict.together}`, isOfOtherData(verdict) && "Recorded on an earlier version of the data."];
      form.querySelector(".remark").textContent = remarks.filter(Boolean).join(" ");
      if (!isBlank(verdict)) form.closest("details")?.setAttribute("open", "");
    }
    all(".card.other").forEach((card) => card.classList.toggle("decided", decidedCards.has(card)));
    for (const [form, ids] of sets) {
      const members = ids.map((id) => shelf.read(id));
      const isAlike = members.every((verdict) => verdict.decision === members[0].decision);
      fill(form, isAlike ? members[0].decision : null, members.find((verdict) => verdict.together)?.together ?? "");
    }
    const open = verdicts.filter(([id, verdict]) => "due" in forms.get(id).dataset && !verdict.decision).length;
    const made = verdicts.filter(([, verdict]) => verdict.decision).length;
    const keeping = shelf.unkept.size ? "This browser is not keeping them: save them before you close the page." : "This browser keeps them as you type; save them to keep them anywhere else.";
    const tally = document.getElementById("tally");
    const text = `${counted(made)} made${open ? `, ${open} to go` : ""}. ${keeping}`;
    if (tally.textContent !== text) tally.textContent = text; // a screen reader speaks each change
    tally.classList.toggle("notice", shelf.unkept.size > 0);
  }

  // Undoing spares any verdict that has been changed since.
  function changeAll(changes, text) {
    const before = changes.map(([id]) => shelf.read(id));
    changes.forEach(([id, change]) => shelf.write(id, change));
    const after = changes.map(([id]) => JSON.stringify(shelf.read(id)));
    const undo = () => changes.forEach(([id], place) => JSON.stringify(shelf.read(id)) === after[place] && shelf.write(id, before[place]));
    if (text) say("done", text, changes.length ? { Undo: undo } : {});
    show();
  }

  // Nothing that is already here is overwritten unasked, and a verdict that is overruled stays in the reasons.
  function takeIn(incoming, source, whenSettled = () => {}) {
    const known = incoming.filter(([id]) => forms.has(id));
    const unknown = incoming.filter(([id]) => !forms.has(id)).map(([id]) => nameOf(id));
    const disputed = [];
    const agreed = new Map();
    for (const [id, theirs] of known) {
      const mine = agreed.get(id) ?? shelf.read(id);
      if (disagree(mine, theirs)) disputed.push([id, theirs]);
      else agreed.set(id, combined(mine, theirs));
    }
    const strays = unknown.length ? ` Left out, as they are not in this report: ${unknown.join(", ")}.` : "";
    changeAll([...agreed], `Took ${counted(agreed.size)} from ${source}.${strays}`);
    askAboutEarlier();
    let open = disputed.length;
    if (!open) whenSettled();
    for (const [id, theirs] of disputed) {
      const settle = (verdict) => {
        shelf.write(id, verdict);
        if (!--open) whenSettled();
      };
      const mine = shelf.read(id);
      say(`dispute ${source} ${id}`, `${nameOf(id)} has two decisions. The one that you do not take is noted in its reasons.`, {
        [`Stay with ${mine.decision}`]: () => settle(combined(shelf.read(id), theirs)),
        [`Change to ${theirs.decision}`]: () => settle(combined(theirs, shelf.read(id))),
      }, [`Here: ${mine.decision}. ${reasonsOf(mine)}`, `In ${source}: ${theirs.decision}. ${reasonsOf(theirs)}`]);
    }
  }

  function verdictsIn(rows) {
    const ids = [...forms.keys()].map((id) => [id, ...JSON.parse(id)]);
    return rows.flatMap(({ item, variable, decision, reasons, data }) => {
      const verdict = { ...BLANK, decision: decision.trim().toLowerCase(), reasons, data };
      // With no variable, a verdict is on the item by whichever variables refer it.
      const own = variable ? [] : ids.filter(([, , name]) => name === item).map(([id]) => id);
      const due = own.filter((id) => "due" in forms.get(id).dataset);
      const meant = due.length ? due : [own[0] ?? idOf(variable, item)];
      return isBlank(verdict) ? [] : meant.map((id) => [id, verdict]);
    });
  }

  async function load(file) {
    const bytes = await file.arrayBuffer();
    const text = new TextDecoder().decode(bytes);
    const rows = fromCsv(text.includes("\ufffd") ? new TextDecoder("windows-1252").decode(bytes) : text);
    if (!rows) return say("done", `${file.name} has no columns named item and decision. Choose a file that a report saved.`);
    const verdicts = verdictsIn(rows);
    const odd = verdicts.find(([, verdict]) => verdict.decision && !CHOICES.includes(verdict.decision));
    if (odd) return say("done", `Nothing was loaded. In ${file.name}, ${nameOf(odd[0])} has the decision "${odd[1].decision}". Write one of ${CHOICES.join(", ")}.`);
    const foreign = verdicts.find(([, verdict]) => isOfOtherData(verdict));
    if (!foreign) return takeIn(verdicts, file.name);
    say("foreign", `${file.name} was recorded on other data (${foreign[1].data}), and this report is of ${theseData}. Are these the same items?`, {
      "Yes, load them": () => takeIn(verdicts.map(([id, verdict]) => [id, { ...verdict, data: theseData }]), file.name),
      "No, load nothing": () => {},
    }).querySelector("button").focus();
  }

  function offerOthers() {
    const offers = [];
    for (const [report, ids] of Shelf.everything()) {
      const verdicts = ids.map((id) => [id, new Shelf(report).read(id)]);
      const here = verdicts.filter(([id]) => forms.has(id));
      if (report === shelf.report && here.length < ids.length) {
        const gone = verdicts.filter(([id]) => !forms.has(id));
        say("gone", `This run lacks the items or groups of ${counted(gone.length)}, which will return with them.`, {}, gone.map(([id, verdict]) => `${nameOf(id)}: ${verdict.decision}. ${reasonsOf(verdict)}`));
      }
      const latest = Math.max(...here.map(([, verdict]) => verdict.time));
      const question = `${report} ${latest}`;
      if (report !== shelf.report && here.length && !shelf.isSettled(question)) offers.push({ report, here, latest, question });
    }
    // One at a time, the latest first.
    const [offer] = offers.sort((one, other) => other.latest - one.latest);
    if (!offer) return;
    const [path, title, name] = JSON.parse(offer.report);
    say("offer", `This browser holds ${counted(offer.here.length)} on items of these names from another report: “${title}” of ${name}, at ${decodeURIComponent(path)}, last changed ${new Date(offer.latest).toLocaleString()}.`, {
      "Copy them here": () => takeIn(offer.here, "the other report", () => offers.forEach((own) => shelf.settle(own.question))),
      "Leave them there": () => {
        shelf.settle(offer.question);
        offerOthers();
      },
    });
  }

  function askAboutEarlier() {
    const earlier = () => recorded().filter(([, verdict]) => isOfOtherData(verdict));
    if (!earlier().length) return;
    say("earlier", `The data have changed since ${counted(earlier().length)} on this page. Confirm them before you rescore or, if this is another test, save them and clear them.`, {
      "They still hold": () => earlier().forEach(([id]) => shelf.write(id, { data: theseData })),
    });
  }

  for (const [id, form] of forms) {
    form.addEventListener("input", ({ target }) => {
      shelf.write(id, { [target.type === "radio" ? "decision" : "reasons"]: target.value, data: theseData });
      show();
    });
  }
  for (const [form, ids] of sets) {
    form.addEventListener("input", ({ target }) => {
      if (target.type !== "radio") return changeAll(ids.map((id) => [id, { together: target.value, data: theseData }]));
      const isMixed = new Set(ids.map((id) => shelf.read(id).decision)).size > 1;
      changeAll(ids.map((id) => {
        const own = shelf.read(id);
        const isReplaced = isMixed && own.decision && own.decision !== target.value;
        const reasons = isReplaced ? `[Not taken: ${own.decision}] ${own.reasons}`.trim() : own.reasons;
        return [id, { decision: target.value, reasons, data: theseData }];
      }));
    });
  }

  const on = (id, act) => document.getElementById(id).addEventListener("click", act);
  const chooser = desk.querySelector("input[type=file]");
  on("load", () => chooser.click());
  chooser.addEventListener("change", async () => {
    if (chooser.files.length) await load(chooser.files[0]);
    chooser.value = ""; // so that the same file can be chosen again
  });
  on("save", () => {
    lastSaved = asCsv();
    download("decisions.csv", new Blob(["\ufeff", lastSaved], { type: "text/csv" }));
  });
  on("hand-on", () => {
    const copy = new DOMParser().parseFromString(asOpened, "text/html");
    all(".app", copy).forEach((part) => part.remove());
    copy.getElementById("desk").dataset.handed = lastSaved = asCsv();
    download("report-with-decisions.html", new Blob(["<!doctype html>\n", copy.documentElement.outerHTML], { type: "text/html" }));
  });
  on("clear", () => {
    if (!recorded().length) return say("done", "There is nothing to clear.");
    say("clear", `Clear ${counted(recorded().length)}, with their reasons, from this report?`, {
      "No, keep them": () => {},
      "Yes, clear them": () => {
        drop("earlier");
        changeAll(recorded().map(([id]) => [id, BLANK]), "Cleared.");
      },
    }).querySelector("button").focus();
  });
  addEventListener("formdata", (event) => event.formData.set("decisions", asCsv()), true); // the app's forms
  addEventListener("beforeunload", (event) => shelf.unkept.size && recorded().length && asCsv() !== lastSaved && event.preventDefault());
  for (const change of ["storage", "focus", "pageshow", "beforeprint"]) addEventListener(change, show);

  askAboutEarlier();
  const handed = desk.dataset.handed;
  const handedVerdicts = handed ? verdictsIn(fromCsv(handed)) : [];
  if (!handedVerdicts.length) offerOthers();
  else if (!shelf.isSettled(handed)) takeIn(handedVerdicts, "the copy that was passed on", () => shelf.settle(handed));
  show();
}
