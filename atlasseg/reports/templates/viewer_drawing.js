// Draws three planes through one point of the CT, which is where the cross is.

const part = (id) => document.getElementById(id);
const scan = JSON.parse(part("scan").textContent);
const views = [...document.querySelectorAll("canvas[data-axis]")];
const MIDDLE = scan.shape.map((size) => (size - 1) / 2);
// `at` is the cross, and `centre` the point in the middle of each canvas. `look` is the controls'.
const state = { at: MIDDLE.map(Math.round), centre: [...MIDDLE], zoom: 1, look: {} };
const BITS = { solid: 16, dashed: 32 };
const GREYS = Array.from({ length: 256 }, (_, grey) => [grey, grey, grey, 255]);
const DOUBTS = [0, 1, 2, 3].map((level) => [255, 0, 200, 51 * level]);
const scenes = new Map();

// The axis that a view steps along, and those that run across and down it.
function axesOf(view) {
  const axis = Number(view.dataset.axis);
  return [axis, ...[0, 1, 2].filter((other) => other !== axis)];
}

// From the CT's indices to the canvas, with superior or anterior at the top.
function placement(view) {
  const [, across, down] = axesOf(view);
  const [width, height] = [across, down].map((a) => scan.shape[a] * scan.spacing[a]);
  const scale = state.zoom * Math.min(view.width / width, view.height / height);
  return new DOMMatrix()
    .translate(view.width / 2, view.height / 2)
    .scale(scale * scan.spacing[across], scale * scan.spacing[down] * (down === 2 ? -1 : 1))
    .translate(-state.centre[across], -state.centre[down]);
}

function isInView(view, point) {
  const [, across, down] = axesOf(view);
  const { x, y } = placement(view).transformPoint({ x: point[across], y: point[down] });
  return x >= 0 && y >= 0 && x <= view.width && y <= view.height;
}

// Half way along the blend, the new scan is green and the earlier one magenta: grey where alike.
function blended(slice, earlier, blend) {
  const [magenta, green] = [Math.min(2 * blend, 1), Math.max(2 * blend - 1, 0)];
  return painted(slice, (own, n) => {
    const change = earlier.values[n] - own;
    return [own + magenta * change, own + green * change, own + magenta * change, 255];
  });
}

// The CT and what tints it, from the bottom up. `cut` gives a box's slice.
function pictures(cut, organSlices) {
  const { window, blend, jacobian, doubt } = state.look;
  const paint = (slices, colourOf) => slices.filter(Boolean).map((slice) => painted(slice, colourOf));
  const greys = [scan.whole, ...scan.details].map((windows) => cut(windows[window]));
  const ct = blend ? [blended(greys[0], cut(scan.earlier[window]), blend)] : paint(greys, (grey) => GREYS[grey]);
  return [
    ...ct,
    ...paint(jacobian ? [cut(scan.jacobian)] : [], (value) => scan.tints[value]),
    ...paint(doubt ? organSlices : [], (code) => DOUBTS[code >> 6]),
  ];
}

// All that a view shows. It is kept, so that to zoom, to pan or to step in another view is quick.
function sceneOf(view) {
  const axes = axesOf(view);
  const index = Math.round(state.at[axes[0]]);
  const kept = scenes.get(view);
  if (kept?.index === index && kept.look === state.look) return kept;
  const cut = (box) => sliceOf(box, axes, index);
  const organs = state.look.organs.map((organ) => [organ, cut(organ.codes)]).filter(([, slice]) => slice);
  const lines = state.look.kinds.flatMap((kind) =>
    organs.map(([organ, slice]) => ({ path: outline(slice, BITS[kind]), strokes: organ.strokes[kind] })),
  );
  scenes.set(view, { index, look: state.look, lines, pictures: pictures(cut, organs.map(([, slice]) => slice)) });
  return scenes.get(view);
}

// With a gap in the middle, so that it hides nothing of a small organ.
function cross(view, gap) {
  const [, across, down] = axesOf(view);
  const { x, y } = placement(view).transformPoint({ x: state.at[across], y: state.at[down] });
  const far = 20 * view.width;
  return new Path2D(`M${x} ${y - gap}v${-far}M${x} ${y + gap}v${far}M${x - gap} ${y}h${-far}M${x + gap} ${y}h${far}`);
}

// A tilted slice has no single position, so this is the one at the cross. A tie goes up.
function caption(axis) {
  const point = state.at.map((index, a) => (a === axis ? Math.round(index) : index));
  const mm = point.reduce((sum, index, a) => sum + index * scan.affine[axis][a], scan.affine[axis][3]);
  return `${"xyz"[axis]} = ${(mm + 1e-4).toFixed(1)} mm${scan.tilted[axis] ? " at the cross (tilted)" : ""}`;
}

function draw(view) {
  const { pictures, lines } = sceneOf(view);
  const pen = view.getContext("2d");
  const place = placement(view);
  // Lines are as wide on the screen at any zoom and on any page.
  const pixel = view.width / view.clientWidth;
  const stroke = (path, [colour, width, dashes]) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth: pixel * width, lineCap: "round", lineJoin: "round" });
    pen.setLineDash(dashes.map((length) => pixel * length));
    pen.stroke(path);
  };
  pen.fillRect(0, 0, view.width, view.height);
  for (const { image, toCt } of pictures) {
    pen.setTransform(place.multiply(toCt));
    pen.drawImage(image, 0, 0);
  }
  pen.resetTransform();
  stroke(cross(view, 12 * pixel), ["#ffffff50", 0.7, []]);
  for (const { path, strokes } of lines) {
    const placed = moved(path, place);
    for (const each of strokes) stroke(placed, each);
  }
  view.closest("figure").querySelector("output").textContent = caption(axesOf(view)[0]);
}
