// What the mouse, the touchpad, the keys and the page's controls do to the viewer.

const MAX_ZOOM = Number(part("zoom").max);
const ZOOM_STEP = 1.25;
const PAN_STEP_PX = 40;
// A press that moves less than this is a click.
const DRAG_PX = 4;
// A touchpad sends a stream of small turns. So much of it makes a slice, or doubles the zoom.
const SLICE_PX = 40;
const DOUBLING_PX = 100;
const WHEEL_PAUSE_MS = 150;
const SLICE_KEYS = { ArrowUp: 1, ArrowDown: -1, PageUp: 5, PageDown: -5 };
const PAN_KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_KEYS = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP, 0: 0 };
const organBoxes = [...document.querySelectorAll("input[data-organ]")];
// The keys act on the plane under the pointer, or else on the one last chosen.
let chosen = views[0];
let hovered = null;
// Until the user pans, the picture follows the cross.
let isPanned = false;

function show() {
  part("zoom").value = state.zoom;
  part("times").textContent = `× ${state.zoom.toFixed(1)}`;
  part("viewer").classList.toggle("zoomed", state.zoom > 1);
  views.forEach(draw);
}

function point(toChosen, toHovered) {
  [chosen, hovered] = [toChosen, toHovered];
  for (const view of views) view.classList.toggle("active", view === (hovered ?? chosen));
}

const onScan = (place) => place.map((index, axis) => clamp(index, 0, scan.shape[axis] - 1));

// Nearer to the cross the further in, so that no zoom loses it.
function centreOnCross() {
  state.centre = state.at.map((index, axis) => index + (MIDDLE[axis] - index) / state.zoom ** 2);
}

function zoomTo(zoom) {
  state.zoom = clamp(zoom, 1, MAX_ZOOM);
  isPanned &&= state.zoom > 1;
  if (!isPanned) centreOnCross();
  show();
}

// The anchor stays where it is on the screen, in all three planes.
function zoomAbout(anchor, zoom) {
  const shrink = state.zoom / clamp(zoom, 1, MAX_ZOOM);
  state.centre = onScan(anchor.map((index, axis) => index + (state.centre[axis] - index) * shrink));
  isPanned = true;
  zoomTo(zoom);
}

// The CT's indices at so many of the page's pixels from a view's top left corner.
function placeAt(view, left, top) {
  const [axis, across, down] = axesOf(view);
  const pixel = view.width / view.clientWidth;
  const { x, y } = placement(view).inverse().transformPoint({ x: left * pixel, y: top * pixel });
  return Object.assign([], { [axis]: state.at[axis], [across]: x, [down]: y });
}

function placeUnder(view, event) {
  const { left, top } = view.getBoundingClientRect();
  return placeAt(view, event.clientX - left, event.clientY - top);
}

function pan(view, rightPx, downPx) {
  const [from, to] = [placeAt(view, 0, 0), placeAt(view, rightPx, downPx)];
  state.centre = onScan(state.centre.map((index, axis) => index + from[axis] - to[axis]));
  isPanned = true;
  show();
}

function step(view, by) {
  const [axis] = axesOf(view);
  state.at[axis] = clamp(Math.round(state.at[axis]) + by, 0, scan.shape[axis] - 1);
  const level = state.centre.with(axis, state.at[axis]);
  if (!views.every((each) => isInView(each, level))) state.centre = level;
  show();
}

function listenToWheel(view) {
  let [turnedPx, lastMs] = [0, -Infinity];
  const scroll = (deltaY, nowMs) => {
    turnedPx += deltaY;
    if (Math.abs(turnedPx) >= SLICE_PX || nowMs - lastMs > WHEEL_PAUSE_MS) {
      step(view, -Math.sign(deltaY));
      turnedPx = 0;
    }
    lastMs = nowMs;
  };
  const turn = (event) => {
    event.preventDefault();
    const { deltaX, deltaY } = event;
    // Browsers report a pinch on a touchpad as the wheel with Ctrl.
    if (event.ctrlKey || event.metaKey) {
      zoomAbout(placeUnder(view, event), state.zoom * 2 ** (-clamp(deltaY, -SLICE_PX, SLICE_PX) / DOUBLING_PX));
    } else if (event.shiftKey) pan(view, -deltaX, -deltaY);
    else if (Math.abs(deltaY) > Math.abs(deltaX)) scroll(deltaY, event.timeStamp);
  };
  view.addEventListener("wheel", turn, { passive: false });
}

function listenToPointer(view) {
  let press = null;
  view.onfocus = () => point(view, null);
  view.onpointerleave = () => point(chosen, null);
  view.onpointercancel = () => (press = null);
  view.onpointerdown = (event) => {
    if (event.button !== 0 || !event.isPrimary) return;
    press = { x: event.clientX, y: event.clientY, isDrag: false };
    view.setPointerCapture(event.pointerId);
  };
  view.onpointermove = ({ clientX: x, clientY: y, isPrimary }) => {
    point(chosen, view);
    if (!press || !isPrimary || (!press.isDrag && Math.hypot(x - press.x, y - press.y) < DRAG_PX)) return;
    pan(view, x - press.x, y - press.y);
    press = { x, y, isDrag: true };
  };
  view.onpointerup = (event) => {
    if (press && !press.isDrag) {
      state.at = onScan(placeUnder(view, event).map(Math.round));
      show();
    }
    press = null;
  };
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// Whichever control has the focus keeps Space, Enter, Home, End, and the arrows left and right.
// Further down the page, among the still pictures, all keys are the browser's.
function pressKey(event) {
  const isAtViewer = [...document.querySelectorAll("#viewer, table")].some(isOnScreen);
  if (!isAtViewer || event.ctrlKey || event.metaKey || event.altKey) return;
  const [view, key] = [hovered ?? chosen, event.key];
  if (event.shiftKey && key in PAN_KEYS) pan(view, ...PAN_KEYS[key].map((sign) => sign * PAN_STEP_PX));
  else if (key in SLICE_KEYS) step(view, SLICE_KEYS[key]);
  else if (key in ZOOM_KEYS) zoomTo(state.zoom * ZOOM_KEYS[key]);
  else return;
  event.preventDefault();
}

// Shows the organ, and zooms out as far as it takes to have all of it in the axial plane.
function reveal(organ) {
  const boxes = [organBoxes.find((box) => box.dataset.organ === organ.name), part("solid")];
  for (const box of boxes.filter(Boolean)) box.checked = true;
  const { start, step, shape } = organ.codes;
  const corners = [start, start.map((index, axis) => index + step[axis] * (shape[axis] - 1))];
  while (state.zoom > 1 && !corners.every((corner) => isInView(views[0], corner))) {
    state.zoom = Math.max(1, state.zoom - 0.5);
    centreOnCross();
  }
}

function jump(button) {
  const organ = scan.organs.find((each) => each.name === button.dataset.organ);
  state.at = onScan(button.dataset.at ? JSON.parse(button.dataset.at) : organ.middle);
  isPanned = false;
  centreOnCross();
  if (organ) reveal(organ);
  // A warning may be about a slice that only the dashed contour reaches.
  if (button.dataset.at && part("dashed")) part("dashed").checked = true;
  point(views[0], null);
  const name = button.closest("tr").cells[0].textContent.trim();
  const reason = button.closest(".finding")?.firstChild.textContent;
  part("shown").textContent = reason ? `${name}, ${button.textContent}: ${reason}` : name;
  readControls();
  for (const element of [part("viewer"), views[0]]) element.scrollIntoView({ block: "nearest" });
}

function readControls() {
  const names = organBoxes.filter((box) => box.checked).map((box) => box.dataset.organ);
  state.look = {
    window: document.querySelector("input[name=window]:checked").value,
    doubt: part("doubt")?.checked,
    jacobian: part("jacobian")?.checked,
    blend: Number(part("blend")?.value ?? 0),
    kinds: part("solid") ? Object.keys(BITS).filter((kind) => part(kind).checked) : ["solid"],
    organs: scan.organs.filter((organ) => names.includes(organ.name)),
  };
  show();
}

function showAll(isShown) {
  for (const box of organBoxes) box.checked = isShown;
  readControls();
}

async function start() {
  const cts = [scan.whole, ...scan.details, scan.earlier ?? {}].flatMap(Object.values);
  const boxes = [...cts, scan.jacobian, ...scan.organs.map((organ) => organ.codes)];
  for (const box of boxes.filter(Boolean)) await unpack(box);
  scan.tints &&= scan.tints.map(([red, green, blue, opacity]) => [red, green, blue, 255 * opacity]);
  views.forEach(listenToWheel);
  views.forEach(listenToPointer);
  document.oninput = ({ target }) => (target === part("zoom") ? zoomTo(Number(target.value)) : readControls());
  document.onkeydown = pressKey;
  part("whole").onclick = () => zoomTo(1);
  part("all").onclick = () => showAll(true);
  part("none").onclick = () => showAll(false);
  for (const button of document.querySelectorAll("button[data-organ]")) button.onclick = () => jump(button);
  new ResizeObserver(show).observe(views[0]);
  addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((list) => (list.open = true)));
  if (scan.organs.length) state.at = onScan(scan.organs[0].middle);
  part("viewer").classList.add("ready");
  point(views[0], null);
  readControls();
}

start();
