// Draws an event from the numbers that panels.py packs: for each scan a close view, a spectrum and a wide view.

// Even steps along viridis.
const COLOURS = [[68, 1, 84], [65, 68, 135], [42, 120, 142], [34, 168, 132], [122, 209, 81], [253, 231, 37]];
// The scales reach at least this many sigmas, so that noise alone looks dark and flat.
const LEAST_PIXEL_SIGMAS = 4.5;
const LEAST_PROFILE_SIGMAS = 6;

// Return an element that shows all of an event's scans.
async function drawEvent({ scans, origin_mhz }, scale) {
  const pictured = scans.filter((scan) => !scan.error);
  const drawing = Object.assign(document.createElement("div"), { className: "drawing" });
  if (!pictured.length) return drawing;
  await Promise.all(pictured.flatMap((scan) => [unpack(scan.close), unpack(scan.wide)]));
  const least = scale.zero + scale.steps * Math.asinh(LEAST_PIXEL_SIGMAS / scale.knee);
  const colours = colourTable(Math.max(least, ...pictured.map((scan) => levelOnTrack(scan.close))), scale);
  const { close, wide, profile_hz } = pictured[0];
  const half = (close.edges_hz[1] - close.edges_hz[0]) / 2;
  drawing.style.setProperty("--scans", scans.length);
  const axes = [
    axis(-half, half, 8, (unit) => `Close: ${unit} from the track's middle in each scan`),
    axis(-profile_hz, profile_hz, 4, (unit) => `Sum: ${unit} from track`),
    axis(...wide.edges_hz, 10, (unit) => `Wide: ${unit} from ${origin_mhz.toFixed(6)} MHz`),
  ];
  drawing.append(
    ...scans.map((scan) => drawScan(scan, colours)),
    gridRow("axes", axes.map(({ ticks }) => ticks)),
    gridRow("heading", axes.map(({ title }) => [title])),
  );
  return drawing;
}

async function unpack(view) {
  const packed = new Blob([Uint8Array.from(atob(view.cells), (letter) => letter.charCodeAt(0))]);
  const stream = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  view.levels = new Uint8Array(await new Response(stream).arrayBuffer());
  view.rows = view.levels.length / view.columns;
}

// Return the typical level of the line itself, so that a brighter neighbour does not dim it.
function levelOnTrack(view) {
  const [low, high] = view.edges_hz;
  const column = (hz) => Math.max(Math.round(((hz - low) / (high - low)) * view.columns), 0);
  const peaks = view.track.map(([hz, time]) => {
    const row = view.levels.subarray(Math.floor(time * view.rows) * view.columns).subarray(0, view.columns);
    return Math.max(0, ...row.subarray(column(hz - view.guide_hz), column(hz + view.guide_hz)));
  });
  return peaks.sort((a, b) => a - b)[peaks.length >> 1];
}

function middleThird(values) {
  return values.slice(values.length / 3, (2 * values.length) / 3 + 1);
}

// Return each level's RGBA. Colour is linear in sigmas at first, and logarithmic for a bright line.
function colourTable(brightest, scale) {
  const stretch = (level) => Math.asinh((Math.sinh((level - scale.zero) / scale.steps) * scale.knee) / LEAST_PIXEL_SIGMAS);
  return Array.from({ length: 256 }, (_, level) => {
    if (!level) return [0, 0, 0, 0];
    const place = Math.min((stretch(level) - stretch(1)) / (stretch(brightest) - stretch(1)), 1) * (COLOURS.length - 1);
    const [below, above] = [COLOURS[Math.floor(place)], COLOURS[Math.ceil(place)]];
    return [...below.map((value, index) => value + (above[index] - value) * (place % 1)), 255];
  });
}

function drawScan(scan, colours) {
  const row = document.getElementById("scan").content.firstElementChild.cloneNode(true);
  row.classList.add(scan.is_on ? "on" : "off");
  row.querySelector(".name b").textContent = scan.is_on ? "ON" : "OFF";
  row.querySelector(".name span").textContent = row.querySelector(".name").title = `${scan.name}\n${scan.caption}`;
  if (scan.error) return row;
  drawView(row.querySelector(".close"), scan.close, colours);
  drawView(row.querySelector(".wide"), scan.wide, colours);
  // Each spectrum has its own scale, so that a bright ON scan does not flatten a faint line in an OFF.
  const peak = Math.max(LEAST_PROFILE_SIGMAS, ...middleThird(scan.profile));
  const floor = -Math.max(3, peak / 10);
  const height = (sigmas) => (sigmas === null ? null : 1 - (sigmas - floor) / (1.1 * peak - floor));
  const points = scan.profile.map((sigmas, index) => [(index + 0.5) / scan.profile.length, height(sigmas)]);
  row.querySelector(".profile path").setAttribute("d", line(points));
  return row;
}

function drawView(box, view, colours) {
  const image = new ImageData(view.columns, view.rows);
  view.levels.forEach((level, cell) => image.data.set(colours[level], 4 * cell));
  const canvas = Object.assign(box.querySelector("canvas"), { width: view.columns, height: view.rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const [low, high] = view.edges_hz;
  const guide = (side) => line(view.track.map(([hz, time]) => [(hz + side * view.guide_hz - low) / (high - low), time]));
  box.querySelector("path").setAttribute("d", guide(-1) + guide(1));
}

// Return an SVG path through points, with a gap wherever one has no height.
function line(points) {
  return points.map(([x, y], index) => (y === null ? "" : `${points[index - 1]?.[1] == null ? "M" : "L"}${x} ${y}`)).join("");
}

// Return an axis's title, and at most so many ticks at round frequencies.
function axis(low, high, most, titleWith) {
  const decade = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = decade * [1, 2, 5, 10].find((factor) => (high - low) / (factor * decade) <= most);
  const [unit, hz] = step >= 1e6 ? ["MHz", 1e6] : step >= 1e3 ? ["kHz", 1e3] : ["Hz", 1];
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) {
    const share = (index * step - low) / (high - low);
    const label = document.createElement("span");
    label.textContent = String(+((index * step) / hz).toPrecision(6)).replace("-", "−");
    label.style.left = `${100 * share}%`;
    if (Math.abs(share - 0.5) < 0.46) ticks.push(label);
  }
  return { ticks, title: titleWith(unit) };
}

function gridRow(kind, columns) {
  const row = Object.assign(document.createElement("div"), { className: `scan ${kind}` });
  for (const contents of [[], ...columns]) row.appendChild(document.createElement("div")).append(...contents);
  return row;
}
