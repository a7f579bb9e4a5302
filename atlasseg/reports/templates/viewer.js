// Three planes through one point of the CT. Axes are 0 to the left, 1 to posterior, 2 to superior.
"use strict";

const scan = JSON.parse(document.getElementById("scan").textContent);
const state = { at: scan.shape.map((size) => size >> 1), window: "soft", doubt: false, zoom: 1 };
state.focus = [...state.at];
const views = [...document.querySelectorAll("canvas[data-axis]")];
let active = views[0];

async function untile(uri, [width, depth, height]) {
  const image = new Image();
  image.src = uri;
  await image.decode();
  const sheet = new OffscreenCanvas(image.width, image.height).getContext("2d");
  sheet.drawImage(image, 0, 0);
  const pixels = sheet.getImageData(0, 0, image.width, image.height).data;
  const across = image.width / width;
  const voxels = new Uint8Array(width * depth * height);
  for (let k = 0, n = 0; k < height; k++) {
    for (let j = 0; j < depth; j++) {
      const row = (Math.floor(k / across) * depth + j) * image.width + (k % across) * width;
      for (let i = 0; i < width; i++) voxels[n++] = pixels[4 * (row + i)];
    }
  }
  return voxels;
}

// The axis that a view steps along, and those that run across and down it.
function axesOf(view) {
  const axis = Number(view.dataset.axis);
  return [axis, ...[0, 1, 2].filter((other) => other !== axis)];
}

// Reads one slice of a box of voxels as (u, v) => value, which is 0 outside the box.
function slicer(voxels, shape, start, [axis, across, down]) {
  const strides = [1, shape[0], shape[0] * shape[1]];
  const depth = state.at[axis] - start[axis];
  if (depth < 0 || depth >= shape[axis]) return null;
  return (u, v) => {
    const [i, j] = [u - start[across], v - start[down]];
    const inside = i >= 0 && j >= 0 && i < shape[across] && j < shape[down];
    return inside ? voxels[depth * strides[axis] + i * strides[across] + j * strides[down]] : 0;
  };
}

// From (u, v) in voxels to the canvas, with superior or anterior at the top.
function placement(view) {
  const [, across, down] = axesOf(view);
  const [width, height] = [across, down].map((a) => scan.shape[a] * scan.spacing[a]);
  const scale = state.zoom * Math.min(view.width / width, view.height / height);
  // Zooming keeps the point that was in view when the zoom was set, or jumped to.
  const [u, v] = [across, down].map((a) => state.focus[a] + (scan.shape[a] / 2 - state.focus[a]) / state.zoom ** 2);
  return new DOMMatrix()
    .translate(view.width / 2, view.height / 2)
    .scale(scale * scan.spacing[across], scale * scan.spacing[down] * (down === 2 ? -1 : 1))
    .translate(-u, -v);
}

function tinted(colour, tint) {
  return colour.map((part, n) => part + tint[3] * (tint[n] - part));
}

// Half way along the blend, the new scan is green and the earlier one magenta: grey where alike.
function replanColour(grey, axes) {
  const [earlier, jacobian] = [scan.earlier[state.window], scan.jacobian].map((voxels) =>
    slicer(voxels, scan.shape, [0, 0, 0], axes),
  );
  const [magenta, green] = [Math.min(2 * state.blend, 1), Math.max(2 * state.blend - 1, 0)];
  return (u, v) => {
    const [own, other] = [grey(u, v), earlier(u, v)];
    const colour = [magenta, green, magenta].map((share) => own + share * (other - own));
    return state.jacobian ? tinted(colour, scan.tints[jacobian(u, v)]) : colour;
  };
}

function greyLayer(axes) {
  const [width, height] = axes.slice(1).map((a) => scan.shape[a]);
  const grey = slicer(scan.windows[state.window], scan.shape, [0, 0, 0], axes);
  const doubts = scan.organs
    .filter((organ) => organ.shown && state.doubt)
    .map((organ) => slicer(organ.codes, organ.shape, organ.start, axes))
    .filter(Boolean);
  const paint = scan.earlier ? replanColour(grey, axes) : (u, v) => {
    const tint = 0.2 * doubts.reduce((most, code) => Math.max(most, code(u, v) >> 6), 0);
    return tinted([grey(u, v), grey(u, v), grey(u, v)], [255, 0, 200, tint]);
  };
  const image = new ImageData(width, height);
  for (let v = 0, n = 0; v < height; v++) {
    for (let u = 0; u < width; u++) {
      for (const part of paint(u, v)) image.data[n++] = part;
      image.data[n++] = 255;
    }
  }
  const layer = new OffscreenCanvas(width, height);
  layer.getContext("2d").putImageData(image, 0, 0);
  return layer;
}

// Marching squares at the half-way level. Dotted outlines get only the middle of each segment.
function outline(organ, bit, axes) {
  const code = slicer(organ.codes, organ.shape, organ.start, axes);
  const [, across, down] = axes;
  const trim = bit === 2 ? 0.3 : 0;
  const path = new Path2D();
  if (!code) return path;
  for (let v = organ.start[down] - 1; v < organ.start[down] + organ.shape[down]; v++) {
    for (let u = organ.start[across] - 1; u < organ.start[across] + organ.shape[across]; u++) {
      const corners = [code(u, v), code(u + 1, v), code(u + 1, v + 1), code(u, v + 1)];
      const inside = corners.map((value) => (value >> 4) & bit);
      const sides = [[1, 0.5], [1.5, 1], [1, 1.5], [0.5, 1]];
      const cut = sides.filter((_, n) => inside[n] !== inside[(n + 1) % 4]);
      for (let n = 0; n < cut.length; n += 2) {
        const [[a, b], [c, d]] = [cut[n], cut[n + 1]];
        path.moveTo(u + a + trim * (c - a), v + b + trim * (d - b));
        path.lineTo(u + c - trim * (c - a), v + d - trim * (d - b));
      }
    }
  }
  return path;
}

function positionMm(axis, index = state.at[axis]) {
  const point = scan.shape.map((size, a) => (a === axis ? index : (size - 1) / 2));
  return point.reduce((sum, value, a) => sum + value * scan.affine[axis][a], scan.affine[axis][3]);
}

function draw(view) {
  const axes = axesOf(view);
  const [axis, across, down] = axes;
  const pen = view.getContext("2d");
  const place = placement(view);
  const stroke = (path, colour, width) => {
    const placed = new Path2D();
    placed.addPath(path, place);
    Object.assign(pen, { strokeStyle: colour, lineWidth: width });
    pen.stroke(placed);
  };
  pen.fillRect(0, 0, view.width, view.height);
  pen.setTransform(place);
  pen.drawImage(greyLayer(axes), 0, 0);
  pen.resetTransform();
  const [u, v] = [state.at[across] + 0.5, state.at[down] + 0.5];
  stroke(new Path2D(`M${u} 0V${scan.shape[down]}M0 ${v}H${scan.shape[across]}`), "#ffffff30", 1);
  for (const organ of scan.organs.filter((each) => each.shown)) {
    for (const bit of [1, 2]) stroke(outline(organ, bit, axes), organ.colour, 2.5);
  }
  const caption = view.closest("figure").querySelector("output");
  caption.textContent = `${"xyz"[axis]} = ${positionMm(axis).toFixed(1)} mm`;
}

function moveTo(changes) {
  for (const [axis, index] of Object.entries(changes)) {
    state.at[axis] = Math.max(0, Math.min(scan.shape[axis] - 1, Math.round(index)));
  }
  views.forEach(draw);
}

function step(view, by) {
  const [axis] = axesOf(view);
  moveTo({ [axis]: state.at[axis] + by });
}

function listen(view) {
  view.addEventListener("pointerenter", () => (active = view));
  view.addEventListener("focus", () => (active = view));
  const scroll = (event) => {
    event.preventDefault();
    step(view, -Math.sign(event.deltaY));
  };
  view.addEventListener("wheel", scroll, { passive: false });
  view.addEventListener("click", (event) => {
    const zoom = view.width / view.clientWidth;
    const at = new DOMPoint(event.offsetX * zoom, event.offsetY * zoom);
    const { x, y } = at.matrixTransform(placement(view).inverse());
    const [, across, down] = axesOf(view);
    moveTo({ [across]: x - 0.5, [down]: y - 0.5 });
  });
}

function jump(button) {
  const organ = scan.organs.find((each) => each.name === button.dataset.organ);
  const middle = [...(organ ? organ.middle : state.at)];
  if (button.dataset.z) {
    middle[2] = (Number(button.dataset.z) - positionMm(2, 0)) / scan.affine[2][2];
  }
  state.focus = middle;
  moveTo(middle);
  views[0].focus({ preventScroll: true });
  document.getElementById("viewer").scrollIntoView({ block: "nearest" });
}

function readControls() {
  state.window = document.querySelector("input[name=window]:checked").value;
  const zoom = Number(document.getElementById("zoom").value);
  if (zoom !== state.zoom) Object.assign(state, { zoom, focus: [...state.at] });
  state.doubt = document.getElementById("doubt")?.checked;
  state.jacobian = document.getElementById("jacobian")?.checked;
  state.blend = Number(document.getElementById("blend")?.value);
  for (const box of document.querySelectorAll("input[data-organ]")) {
    scan.organs.find((organ) => organ.name === box.dataset.organ).shown = box.checked;
  }
  views.forEach(draw);
}

async function start() {
  for (const windows of [scan.windows, scan.earlier]) {
    for (const name in windows) windows[name] = await untile(windows[name], scan.shape);
  }
  if (scan.jacobian) scan.jacobian = await untile(scan.jacobian, scan.shape);
  for (const organ of scan.organs) organ.codes = await untile(organ.codes, organ.shape);
  views.forEach(listen);
  document.addEventListener("input", readControls);
  document.addEventListener("keydown", (event) => {
    const by = { ArrowUp: 1, ArrowDown: -1, PageUp: 5, PageDown: -5 }[event.key];
    if (by && event.target.tagName !== "INPUT") {
      event.preventDefault();
      step(active, by);
    }
  });
  for (const button of document.querySelectorAll("button[data-organ]")) {
    button.addEventListener("click", () => jump(button));
  }
  if (scan.organs.length) moveTo(scan.organs[0].middle);
  readControls();
  document.getElementById("viewer").classList.add("ready");
}

start();
