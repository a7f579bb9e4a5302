// Boxes of voxels, their slices and their outlines. Axes are 0 to the left, 1 to posterior and 2 to
// superior. Places are in the CT's indices: voxel n of a box has its centre at start + n * step.
"use strict";

// Gives a box its voxels, from its sheet of tiled slices.
async function unpack(box) {
  const [width, depth, height] = box.shape;
  const image = new Image();
  image.src = box.sheet;
  await image.decode();
  const sheet = new OffscreenCanvas(image.width, image.height).getContext("2d", { willReadFrequently: true });
  sheet.drawImage(image, 0, 0);
  const pixels = sheet.getImageData(0, 0, image.width, image.height).data;
  const across = image.width / width;
  const voxels = new Uint8Array(width * depth * height);
  for (let k = 0, n = 0; k < height; k++) {
    for (let j = 0; j < depth; j++) {
      const row = 4 * ((Math.floor(k / across) * depth + j) * image.width + (k % across) * width);
      for (let i = 0; i < width; i++) voxels[n++] = pixels[row + 4 * i];
    }
  }
  box.voxels = voxels;
}

// The box's values on one slice of the CT, with the matrix from their pixels' corners to the CT.
// `axes` is the axis of the slice, then those that run across and down it. Null beyond the box.
function sliceOf(box, [axis, across, down], index) {
  const { shape, start, step, voxels } = box;
  const depth = (index - start[axis]) / step[axis];
  // A coarser box may stop a part of its own voxel short of the CT's last slice.
  if (depth < -0.99 || depth > shape[axis] - 0.01) return null;
  const strides = [1, shape[0], shape[0] * shape[1]];
  const first = clamp(Math.round(depth), 0, shape[axis] - 1) * strides[axis];
  const [width, height] = [shape[across], shape[down]];
  const values = new Uint8Array(width * height);
  for (let v = 0, n = 0; v < height; v++) {
    for (let u = 0; u < width; u++) values[n++] = voxels[first + u * strides[across] + v * strides[down]];
  }
  const toCt = new DOMMatrix().translate(start[across], start[down]).scale(step[across], step[down]);
  return { values, width, height, toCt: toCt.translate(-0.5, -0.5) };
}

function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

// colourOf(value, n) gives red, green, blue and opacity, each from 0 to 255.
function painted({ values, width, height, toCt }, colourOf) {
  const pixels = new Uint8ClampedArray(4 * values.length);
  for (let n = 0; n < values.length; n++) {
    const colour = colourOf(values[n], n);
    for (let part = 0; part < 4; part++) pixels[4 * n + part] = colour[part];
  }
  const image = new OffscreenCanvas(width, height);
  image.getContext("2d").putImageData(new ImageData(pixels, width), 0, 0);
  return { image, toCt };
}

// The middles of the sides of the square between four pixels, in halves of a pixel.
const SIDES = [[2, 1], [3, 2], [2, 3], [1, 2]];

// Marching squares round the pixels that have this bit. Maps each point of the outline to the next.
function successors({ values, width, height }, bit, keyOf) {
  const has = (u, v) => (u >= 0 && v >= 0 && u < width && v < height && values[v * width + u] & bit ? 1 : 0);
  const next = new Map();
  for (let v = -1; v < height; v++) {
    for (let u = -1, a = 0, d = 0; u < width; u++) {
      const b = has(u + 1, v);
      const c = has(u + 1, v + 1);
      if ((a + b + c + d) % 4) {
        const inside = [a, b, c, d];
        const point = (side) => keyOf(2 * u + SIDES[side][0], 2 * v + SIDES[side][1]);
        for (const side of [0, 1, 2, 3].filter((n) => inside[n] && !inside[(n + 1) % 4])) {
          const back = [3, 2, 1].map((turn) => (side + turn) % 4).find((n) => !inside[n]);
          next.set(point(side), point(back));
        }
      }
      a = b;
      d = c;
    }
  }
  return next;
}

// As closed loops, since dashes start afresh on each piece of a path.
function outline(slice, bit) {
  const stride = 2 * slice.width + 1;
  const next = successors(slice, bit, (x, y) => y * stride + x);
  const loops = new Path2D();
  const place = (key) => [(key % stride) / 2, Math.floor(key / stride) / 2];
  for (let key of next.keys()) {
    loops.moveTo(...place(key));
    while (next.has(key)) {
      const after = next.get(key);
      next.delete(key);
      loops.lineTo(...place((key = after)));
    }
    loops.closePath();
  }
  return moved(loops, slice.toCt);
}

function moved(path, matrix) {
  const copy = new Path2D();
  copy.addPath(path, matrix);
  return copy;
}
