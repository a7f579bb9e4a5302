// Reads typed times, and writes the sheet.

// Gives {seconds}, or {fault} where the text is not one time beyond doubt, or {} for a blank.
function readTime(typed) {
  const text = typed.trim().replace(",", ".");
  const rounded = (seconds) => ({ seconds: Math.round(100 * seconds) / 100 });
  if (!text) return {};
  const clock = text.match(/^(?:(\d{1,2}):([0-5]\d)|(\d{1,3})):([0-5]\d(?:\.\d+)?)$/);
  if (clock) return rounded(3600 * (clock[1] ?? 0) + 60 * (clock[2] ?? clock[3]) + Number(clock[4]));
  const [, number, unit] = text.match(/^(\d{1,6}(?:\.\d*)?|\.\d+) *(s|sec|min)?$/i) ?? [];
  if (!number) return { fault: "not a time" };
  if (/^[1-9]\d{0,2}\.\d{3}$/.test(number)) return { fault: "thousands or decimals?" };
  return rounded(unit?.toLowerCase() === "min" ? 60 * number : Number(number));
}

// With its zone, so that the end of summer time cannot put a correction before what it corrects.
function isoTime(ms) {
  const eastMinutes = -new Date(ms).getTimezoneOffset();
  const zone = new Date(Math.abs(eastMinutes) * 60000).toISOString().slice(11, 16);
  const local = new Date(ms + eastMinutes * 60000).toISOString();
  return local.replace("Z", `${eastMinutes < 0 ? "-" : "+"}${zone}`);
}

function sheetRow(mark) {
  const values = { grade: mark.grade, grading_s: mark.seconds };
  if (mark.ms) values.graded_at = isoTime(mark.ms);
  for (const time of TIMES.filter((each) => mark[each])) {
    const { text, ms } = mark[time];
    const { seconds, fault } = readTime(text);
    values[`${time}_s`] = seconds;
    if (ms) values[`${time}_at`] = isoTime(ms);
    if (fault) values[`${time}_refused`] = text.trim();
  }
  return values;
}

function sheetText(study, grader, markOf) {
  // The apostrophe keeps a spreadsheet from running a name as a formula.
  const cell = (value) => `"${String(value ?? "").replace(/^[=+@-]/, "'$&").replaceAll('"', '""')}"`;
  const rows = study.sets.flatMap((set) =>
    set.organs.map((organ) => {
      const values = { ...sheetRow(markOf(set, organ)), grader, code: set.code, organ };
      return study.columns.map((name) => cell(values[name]));
    }),
  );
  return "\ufeff" + [study.columns, ...rows].map((cells) => cells.join(",") + "\r\n").join("");
}

// No two graders share a name, and no sheet takes the name of an earlier one, which may hold more.
function sheetName(grader, ms) {
  const coded = (sign) => `+${sign.codePointAt(0).toString(16)}+`;
  const name = grader.replace(/[^\p{L}\p{M}\p{N} .-]/gu, coded).replaceAll(" ", "_");
  return `grades-${name}-${isoTime(ms).slice(0, 19).replaceAll(":", "")}.csv`;
}
