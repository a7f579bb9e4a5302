// The grading page. It knows nothing of which version a code stands for.

const part = (id) => document.getElementById(id);
const study = JSON.parse(part("study").textContent);
const logs = new Logs(study.id);
const DAY_MS = 24 * 3600 * 1000;
// The storage must be left alone until the page has loaded.
const RECALL_MS = 20;
// Those whose work in this tab is in no saved sheet yet.
const unsaved = new Set();
let grader = "";
let recalled = null;
let current = study.sets[0];
let startedMs = null;
let rows = [];

const marks = () => marksOf(logs.events(grader));
const isGraded = (set, markOf) => set.organs.every((organ) => markOf(set, organ).grade);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A week after this grader last graded another version of the same patient.
function opensMs(markOf) {
  const others = study.sets.filter((set) => set.patient === current.patient && set !== current);
  const seen = others.flatMap((set) => set.organs.map((organ) => markOf(set, organ).ms ?? 0));
  return Math.max(0, ...seen) + study.gapDays * DAY_MS;
}

function record(event, replaces) {
  logs.keepName(grader);
  logs.add(grader, { ...event, code: current.code, ms: logs.nextMs(grader) }, replaces);
}

function recordClock() {
  if (startedMs === null) return;
  const run = { code: current.code, fromMs: startedMs, ms: logs.nowMs() };
  logs.add(grader, run, (event) => event.fromMs === startedMs);
}

function pause() {
  recordClock();
  startedMs = null;
}

function grade(organ, letter) {
  logs.read();
  recordClock();
  record({ organ, grade: letter, seconds: spentSeconds(logs.events(grader), current) });
  unsaved.add(nameKey(grader));
  if (isGraded(current, marks())) startedMs = null;
  show();
}

// The text is kept as it was typed, so that no half-typed time can stand in for it.
function type(organ, time, text) {
  if (text === (marks()(current, organ)[time]?.text ?? "")) return;
  const isSame = (event) => event.code === current.code && event.organ === organ && event.time === time;
  record({ organ, time, text }, isSame);
  unsaved.add(nameKey(grader));
  show();
}

function timeField(organ, time) {
  const input = element("input", { autocomplete: "off", ariaLabel: `${organ} ${time}_s` });
  input.oninput = input.onchange = () => type(organ, time, input.value);
  return { time, input, output: element("output", {}) };
}

function newRow(organ) {
  const button = (letter) => element("button", { onclick: () => grade(organ, letter) }, letter);
  const numberCell = (...children) => element("td", { className: "number" }, ...children);
  const buttons = ["A", "B", "C"].map(button);
  const fields = TIMES.map((time) => timeField(organ, time));
  const spent = numberCell();
  const cells = [element("td", {}, organ), element("td", {}, ...buttons), spent];
  const line = element("tr", {}, ...cells, ...fields.map((f) => numberCell(f.input, f.output)));
  return { organ, buttons, spent, fields, line };
}

// In place, since a new field would lose the cursor of someone who is typing.
function showRow(row, mark, canGrade) {
  for (const button of row.buttons) {
    Object.assign(button, { disabled: !canGrade, ariaPressed: mark.grade === button.textContent });
  }
  row.spent.textContent = mark.seconds ?? "";
  for (const { time, input, output } of row.fields) {
    const text = mark[time]?.text ?? "";
    const { seconds, fault } = readTime(text);
    if (input.value !== text) input.value = text;
    Object.assign(input, { disabled: !grader, ariaInvalid: Boolean(fault) });
    if (fault) output.textContent = `Refused: ${fault}`;
    else output.textContent = seconds === undefined ? "" : `= ${seconds} s`;
  }
}

function showIf(id, isShown, text) {
  part(id).hidden = !isShown;
  if (part(id).textContent !== text) part(id).textContent = text;
}

function storageFault() {
  if (logs.isBlocked || logs.unstored.size) {
    return "This browser cannot store your work. Save the sheet before you close this tab, and hand in every sheet that you save.";
  }
  if (logs.damaged.size) {
    return "Some of the work stored in this browser cannot be read. Hand in your earlier sheets too.";
  }
  return "";
}

function refusedTimes(markOf) {
  return study.sets.flatMap((set) =>
    set.organs.flatMap((organ) => {
      const texts = TIMES.map((time) => markOf(set, organ)[time]?.text ?? "");
      return texts.filter((text) => readTime(text).fault).map((text) => `${set.code} ${organ}: ${text}`);
    }),
  );
}

function showNotices(markOf) {
  const refused = refusedTimes(markOf);
  const others = logs.graders();
  const isNew = grader && !others.includes(nameKey(grader));
  showIf("storage", storageFault(), storageFault());
  showIf("refused", refused.length, ["These times do not count until you type them again:", ...refused].join("\n"));
  showIf("others", isNew && others.length, `Nothing is stored under this name. There is work under: ${others.join("; ")}.`);
  showIf("recalled", grader === recalled, `You are grading as ${recalled}. If that is not you, type your own name first.`);
  part("unsaved").hidden = !unsaved.size;
}

function show() {
  const markOf = marks();
  const isEarly = Date.now() < opensMs(markOf);
  if (isEarly) pause();
  const graded = study.sets.filter((set) => isGraded(set, markOf));
  const spent = Math.floor(spentSeconds(logs.events(grader), current));
  part("title").textContent = `Patient ${current.patient}, structure set ${current.code}`;
  showIf("wait", isEarly, `You graded this patient recently. Wait until ${new Date(opensMs(markOf)).toLocaleString()}.`);
  showIf("spent", startedMs !== null || spent, `${spent} s so far, for the next organ that you grade`);
  part("reset").hidden = !spent;
  part("clock").disabled = isEarly || !grader;
  part("clock").textContent = startedMs === null ? `Start${grader && ` as ${grader}`}` : "Pause";
  part("save").disabled = !grader;
  part("done").textContent = grader ? `${graded.length} of ${study.sets.length} graded` : "Enter your name first";
  for (const row of rows) showRow(row, markOf(current, row.organ), startedMs !== null);
  showNotices(markOf);
}

function openSet(index) {
  pause();
  part("sets").selectedIndex = Math.min(index, study.sets.length - 1);
  current = study.sets[part("sets").selectedIndex];
  rows = current.organs.map(newRow);
  part("organs").replaceChildren(...rows.map((row) => row.line));
  show();
}

function changeGrader() {
  pause();
  grader = part("grader").value.trim().normalize();
  logs.keepName(grader);
  logs.read();
  const markOf = marks();
  openSet(Math.max(0, study.sets.findIndex((set) => !isGraded(set, markOf))));
}

// Selected, so that someone else at the same computer has only to type their own.
function recallGrader() {
  const name = logs.keptName();
  part("graders").append(...logs.graders().map((known) => new Option(known)));
  if (!name || part("grader").value) return;
  recalled = part("grader").value = name;
  changeGrader();
  part("grader").focus();
  part("grader").select();
}

function toggleClock() {
  if (startedMs === null) startedMs = logs.nextMs(grader);
  else pause();
  show();
}

function resetClock() {
  record({ isReset: true });
  show();
}

// Takes in what other tabs did, and records a running clock, since a crash gives no warning.
function refresh() {
  if (!grader) return;
  logs.read();
  recordClock();
  show();
}

function saveSheet() {
  logs.read();
  const sheet = new Blob([sheetText(study, grader, marks())], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(sheet), download: sheetName(grader, Date.now()) }).click();
  unsaved.delete(nameKey(grader));
  show();
}

part("sets").append(...study.sets.map((set) => new Option(`Sitting ${set.sitting}: ${set.code}`)));
part("sets").onchange = () => openSet(part("sets").selectedIndex);
part("next").onclick = () => openSet(part("sets").selectedIndex + 1);
part("grader").oninput = changeGrader;
part("clock").onclick = toggleClock;
part("reset").onclick = resetClock;
part("save").onclick = saveSheet;
addEventListener("load", () => setTimeout(recallGrader, RECALL_MS));
addEventListener("focus", refresh);
addEventListener("pagehide", pause);
// Even where storage works: a private window, for one, forgets it on closing.
addEventListener("beforeunload", (event) => {
  recordClock();
  if (unsaved.size) event.preventDefault();
});
setInterval(refresh, 1000);
openSet(0);
