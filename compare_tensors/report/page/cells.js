// A plane's cells: their stored values, where each lies in the tensor, and painting them.

const { RAMP, FIRST_FAILING, NAN, INFINITE, MASKED } = manifest.shades;
const TYPED_ARRAYS = {
  b1: Uint8Array, u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, u8: BigUint64Array,
  i1: Int8Array, i2: Int16Array, i4: Int32Array, i8: BigInt64Array,
  f4: Float32Array, f8: Float64Array, c8: Float32Array, c16: Float64Array,
};
const FEW_CELLS = 400;
const SPARSE = 0.03; // of the cells
const isFailing = (shade) => shade >= FIRST_FAILING && shade !== MASKED;
const palette = (name) => manifest.palettes[theme()][name];
const rgb = (colour) => `rgb(${colour})`;

/** The inverse of `stored` in values.py. */
function readArray(data, [type, start, count]) {
  const width = Number(type.slice(1));
  const bytes = new Uint8Array(count * width);
  for (let byte = 0; byte < width; byte++) {
    for (let at = 0; at < count; at++) bytes[at * width + byte] = data[start + byte * count + at];
  }
  return { type, array: new TYPED_ARRAYS[type](bytes.buffer) };
}

/** In the fewest digits that give the same value back, or else in at most `most`. */
function spell(value, single, most = 17) {
  if (typeof value === "bigint" || Number.isNaN(value)) return String(value);
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  if (Number.isInteger(value) && Math.abs(value) < 1e7) return String(value);
  let short;
  for (let digits = 1; digits <= most; digits++) {
    short = Number(value.toPrecision(digits));
    if ((single ? Math.fround(short) : short) === value) break;
  }
  return (Math.abs(short) < 1e-4 || Math.abs(short) >= 1e10 ? short.toExponential() : String(short)).replace("e+", "e");
}

/** [real, imaginary], with integers as BigInt so that none is rounded. */
function parts({ type, array }, cell) {
  if (type[0] === "c") return [array[2 * cell], array[2 * cell + 1]];
  return [type[0] === "f" ? array[cell] : BigInt(array[cell]), 0];
}

function valueText(values, cell, most) {
  const [real, imaginary] = parts(values, cell);
  const text = (part) => spell(part, values.array instanceof Float32Array, most);
  if (values.type === "b1") return real ? "true" : "false";
  return values.type[0] === "c" ? `${text(real)}${imaginary < 0 ? "" : "+"}${text(imaginary)}j` : text(real);
}

/** Candidate minus reference; for complex numbers, its magnitude. */
function errorText(reference, candidate, cell, most = 6) {
  const [[r, ri], [c, ci]] = [parts(reference, cell), parts(candidate, cell)];
  const whole = [r, c].some((part) => typeof part === "bigint") && [r, c].every((part) => Number.isInteger(Number(part)));
  const error = whole ? BigInt(c) - BigInt(r) : Number(c) - Number(r);
  if (reference.type[0] === "c" || candidate.type[0] === "c") return spell(Math.hypot(Number(error), ci - ri), false, most);
  return (error > 0 ? "+" : "") + spell(error, false, most);
}

class Cells {
  constructor(view, plane, data) {
    const length = ([start, stop, step]) => Math.ceil((stop - start) / step);
    Object.assign(this, { view, plane, across: length(plane.columns) });
    this.count = length(plane.rows) * this.across;
    this.offsets = plane.offsets.map((stored) => stored && readArray(data, stored).array);
    this.shades = plane.panels.map((panel) => readArray(data, panel.shades).array);
    this.values = plane.panels.map((panel) => panel.values && readArray(data, panel.values));
    // A vector is wrapped into rows of a round length.
    const root = Math.sqrt(this.count);
    const round = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(root))).find((n) => n >= root);
    this.wrapped = view.down === null && this.count > 8;
    this.width = this.wrapped ? round : this.across;
    this.height = Math.ceil(this.count / this.width);
  }

  /** A cell's row and column on the screen. */
  place(cell) {
    return [Math.floor(cell / this.width), cell % this.width];
  }

  /** The cell nearest to a row and column on the screen. */
  cellOn(row, column) {
    return Math.min(clamp(row, 0, this.height - 1) * this.width + clamp(column, 0, this.width - 1), this.count - 1);
  }

  /** The row and column, within the plane, of the value that a cell holds. */
  position(cell) {
    const place = [Math.floor(cell / this.across), cell % this.across];
    return [this.plane.rows, this.plane.columns].map(
      ([start, , step], axis) => start + place[axis] * step + Number(this.offsets[axis]?.[cell] ?? 0));
  }

  /** The cell nearest to a row and column of the plane. */
  cellAt(position) {
    const [row, column] = [this.plane.rows, this.plane.columns].map(
      ([start, stop, step], axis) => Math.floor((clamp(position[axis], start, stop - 1) - start) / step));
    return row * this.across + column;
  }

  index(cell) {
    const [row, column] = this.position(cell);
    return this.plane.index.map((at, axis) => (axis === this.view.down ? row : axis === this.view.across ? column : at));
  }

  text(panel, cell, most) {
    if (this.values[panel]) return valueText(this.values[panel], cell, most);
    const shade = this.shades[panel][cell];
    return shade === MASKED ? "" : shade === 0 ? "0" : errorText(...this.values.slice(0, 2), cell, most);
  }

  /** Paint the part `frame` ({top, left, rows, columns}, in cells) of one panel. */
  paint(canvas, panel, frame) {
    const paletteName = this.plane.panels[panel].palette;
    const [colours, shades, context] = [palette(paletteName), this.shades[panel], canvas.getContext("2d")];
    const image = new ImageData(frame.columns, frame.rows);
    const [cellWidth, cellHeight] = [canvas.width / frame.columns, canvas.height / frame.rows];
    const each = (visit) => {
      for (let row = 0; row < frame.rows; row++) {
        for (let column = 0; column < frame.columns; column++) {
          const cell = (frame.top + row) * this.width + frame.left + column;
          if (cell < this.count) visit(cell, row, column);
        }
      }
    };
    const urgent = [];
    each((cell, row, column) => {
      const shade = shades[cell];
      const at = 4 * (row * frame.columns + column);
      image.data.set(colours[shade], at);
      image.data[at + 3] = 255;
      if (paletteName === "error" ? isFailing(shade) : shade === NAN) urgent.push([shade, row, column]);
    });
    const small = new OffscreenCanvas(frame.columns, frame.rows);
    small.getContext("2d").putImageData(image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(small, 0, 0, canvas.width, canvas.height);

    // A mismatch is never smaller than a pixel, and when there are few they are larger still.
    const areFew = urgent.length <= Math.max(FEW_CELLS, SPARSE * frame.rows * frame.columns);
    const least = areFew ? Math.round(5 * devicePixelRatio) : 1;
    const [width, height] = [cellWidth, cellHeight].map((size) => Math.max(Math.round(size), least));
    for (const [shade, row, column] of Math.min(cellWidth, cellHeight) < least ? urgent : []) {
      const x = clamp(Math.round((column + 0.5) * cellWidth - width / 2), 0, canvas.width - width);
      const y = clamp(Math.round((row + 0.5) * cellHeight - height / 2), 0, canvas.height - height);
      context.fillStyle = rgb(colours[shade]);
      context.fillRect(x, y, width, height);
    }

    if (cellWidth < 42 * devicePixelRatio || cellHeight < 18 * devicePixelRatio) return;
    Object.assign(context, { font: `${11 * devicePixelRatio}px sans-serif`, textAlign: "center", textBaseline: "middle" });
    each((cell, row, column) => {
      const [red, green, blue] = colours[shades[cell]];
      context.fillStyle = 0.3 * red + 0.59 * green + 0.11 * blue > 130 ? "#000" : "#fff";
      context.fillText(this.text(panel, cell, 3), (column + 0.5) * cellWidth, (row + 0.5) * cellHeight, cellWidth - 4);
    });
  }
}
