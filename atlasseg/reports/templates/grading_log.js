// Keeps what graders did, in the browser's storage and in memory.
//
// Each tab writes only a log of its own and reads them all, so no tab can overwrite another's work.
// An event is a run of the clock {code, fromMs, ms}, a grade {code, organ, grade, seconds, ms},
// a typed time {code, organ, time, text, ms}, or the time so far thrown away {code, isReset, ms}.
"use strict";

const TIMES = ["editing", "scratch"];
const nameKey = (grader) => grader.normalize().replace(/\s+/g, " ").toLowerCase();

class Logs {
  constructor(studyId) {
    this.prefix = `atlasseg ${studyId} `;
    this.nameAt = `atlasseg-grader ${studyId}`;
    this.tab = crypto.getRandomValues(new Uint32Array(3)).join("-");
    this.byKey = new Map();
    this.own = new Set();
    this.unstored = new Set();
    this.damaged = new Set();
    this.aheadMs = 0;
    this.lastMs = 0;
    this.isBlocked = false;
  }

  // Never goes back, even if the computer's clock is set back.
  nowMs() {
    this.aheadMs = Math.max(this.aheadMs, this.lastMs - Date.now());
    this.lastMs = Date.now() + this.aheadMs;
    return this.lastMs;
  }

  // Now, and after all that this grader has done in any tab, so that a correction is the later.
  nextMs(grader) {
    this.read();
    this.lastMs = Math.max(this.lastMs, (this.events(grader).at(-1)?.ms ?? 0) + 1);
    return this.nowMs();
  }

  // Never call this, or listen for "storage", while the page loads. Chromium then sometimes gives a
  // file: page a storage that seems to work and keeps nothing.
  read() {
    let stored = [];
    try {
      stored = Object.entries(localStorage);
      this.isBlocked = false;
    } catch {
      this.isBlocked = true;
    }
    for (const [key, text] of stored) {
      if (!key.startsWith(this.prefix) || this.own.has(key)) continue;
      const [grader, tab] = key.slice(this.prefix.length).split("\n");
      try {
        const content = JSON.parse(text);
        const events = tab ? [...content] : eventsOfFirstFormat(content);
        this.byKey.set(key, { grader: nameKey(grader), events });
      } catch {
        this.damaged.add(key);
      }
    }
  }

  // `replaces` picks this tab's earlier events that the new one makes needless.
  add(grader, event, replaces = () => false) {
    const key = `${this.prefix}${nameKey(grader)}\n${this.tab}`;
    const kept = (this.byKey.get(key)?.events ?? []).filter((each) => !replaces(each));
    this.byKey.set(key, { grader: nameKey(grader), events: [...kept, event] });
    this.own.add(key);
    try {
      localStorage.setItem(key, JSON.stringify(this.byKey.get(key).events));
      this.unstored.delete(key);
    } catch {
      this.unstored.add(key);
    }
  }

  // Oldest first.
  events(grader) {
    const theirs = [...this.byKey.values()].filter((log) => log.grader === nameKey(grader));
    return theirs.flatMap((log) => log.events).sort((a, b) => a.ms - b.ms);
  }

  // For this tab, which keeps its grader on a reload, and for any that is opened later.
  keepName(grader) {
    try {
      for (const storage of [sessionStorage, localStorage]) storage.setItem(this.nameAt, grader);
    } catch {
      // It has to be typed again. If work cannot be stored either, the page says so.
    }
  }

  // An earlier page kept no name. Its work tells whose it is, if only one grader has any.
  keptName() {
    this.read();
    if (this.isBlocked) return "";
    const [only = "", another] = this.graders();
    return sessionStorage.getItem(this.nameAt) ?? localStorage.getItem(this.nameAt) ?? (another ? "" : only);
  }

  graders() {
    return [...new Set([...this.byKey.values()].map((log) => log.grader))].sort();
  }
}

// The first format had one record for all tabs, {"CODE organ": mark}, and no dates for typed times.
function eventsOfFirstFormat(marks) {
  return Object.entries(marks).flatMap(([name, mark]) => {
    const [, code, organ] = name.match(/^(\S+) (.*)$/);
    const typed = TIMES.filter((time) => mark[`${time}_s`]);
    const events = typed.map((time) => ({ code, organ, time, text: mark[`${time}_s`], ms: 0 }));
    if (mark.grade) events.push({ code, organ, grade: mark.grade, seconds: mark.grading_s, ms: mark.ms });
    return events;
  });
}

// Gives markOf(set, organ): the last grade, all the time spent on grading, and the last typed times.
function marksOf(events) {
  const marks = {};
  for (const event of events.filter((each) => each.organ)) {
    const mark = (marks[`${event.code} ${event.organ}`] ??= {});
    if (event.grade) {
      const seconds = Math.round(10 * ((mark.seconds ?? 0) + event.seconds)) / 10;
      Object.assign(mark, { grade: event.grade, seconds, ms: event.ms });
    } else {
      mark[event.time] = event;
    }
  }
  return (set, organ) => marks[`${set.code} ${organ}`] ?? {};
}

// How long the clock has run on a set since its last grade or reset.
// Runs in two tabs at once count once.
function spentSeconds(events, set) {
  const ofSet = events.filter((event) => event.code === set.code);
  const runs = ofSet.filter((event) => event.fromMs).sort((a, b) => a.fromMs - b.fromMs);
  let countedToMs = ofSet.filter((event) => event.grade || event.isReset).at(-1)?.ms ?? 0;
  let spentMs = 0;
  for (const run of runs) {
    spentMs += Math.max(0, run.ms - Math.max(run.fromMs, countedToMs));
    countedToMs = Math.max(countedToMs, run.ms);
  }
  return spentMs / 1000;
}
