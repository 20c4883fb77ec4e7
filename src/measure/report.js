// Draws the report from the JSON in the page. Names only ever become text nodes.
"use strict";

const SVG = "http://www.w3.org/2000/svg";
const BOUNDS = ["compute", "memory", "latency"];

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key, value);
    else if (key === "style") node.style.cssText = value;
    else node.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

// ---- Numbers ----

const figures = (x) => (Math.abs(x) >= 1000 ? x.toFixed(0) : String(Number(x.toPrecision(3))));
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const shapes = (list) => list.map((shape) => shape.join("×") || "scalar").join(", ");

function duration(ms) {
  if (ms < 1) return `${figures(ms * 1e3)} µs`;
  return ms < 1000 ? `${figures(ms)} ms` : `${figures(ms / 1e3)} s`;
}

function count(value, unit = "") {
  const step = Math.min(5, Math.max(0, Math.floor(Math.log10(value || 1) / 3)));
  return `${figures(value / 1000 ** step)} ${["", "k", "M", "G", "T", "P"][step]}${unit}`.trim();
}

// ---- Charts ----

// An axis maps values to 0..1, and knows its ticks.
function linearAxis(low, high) {
  const rough = (high - low || high || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / step);
  const last = Math.max(first + 1, Math.ceil(high / step));
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
  return { ticks, at: (value) => (value / step - first) / (last - first) };
}

function logAxis(low, high) {
  const first = Math.floor(Math.log10(low));
  const last = Math.max(first + 1, Math.ceil(Math.log10(high)));
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => 10 ** (first + i));
  return { ticks, at: (value) => (Math.log10(value) - first) / (last - first) };
}

// Each axis also has a `title` and a `format`. `draw` gets the functions that give coordinates.
function chart(xAxis, yAxis, draw) {
  const [width, height, left, right, top, bottom] = [600, 320, 70, 570, 26, 276];
  const x = (value) => left + xAxis.at(value) * (right - left);
  const y = (value) => bottom - yAxis.at(value) * (bottom - top);
  const label = (atX, atY, anchor, text) =>
    svg("text", { x: atX, y: atY, "text-anchor": anchor }, text);
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img" },
    xAxis.ticks.map((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
      label(x(tick), bottom + 17, "middle", xAxis.format(tick)),
    ]),
    yAxis.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      label(left - 8, y(tick) + 4, "end", yAxis.format(tick)),
    ]),
    label((left + right) / 2, height - 6, "middle", xAxis.title),
    label(left, 14, "start", yAxis.title),
    draw(x, y),
  );
}

const section = (title, caption, ...content) =>
  html("section", {}, html("h2", {}, title), html("p", {}, caption), content);
const legend = (entries) =>
  entries.map(([style, text]) => [html("span", { class: style }, " ●\u00a0"), text]);
const boundLegend = () => legend(BOUNDS.map((bound) => [bound, bound]));
const tooltip = (step) =>
  svg("title", {}, `#${step.index} ${step.name}\n${step.kernel}\n${duration(step.time_ms)}`);

function roofline(profile) {
  const steps = profile.per_layer_info.filter((step) => step.flops_per_s > 0 && step.bytes > 0);
  if (!profile.ceilings || !steps.length) return [];
  const { flops_per_s: peak, bytes_per_s: bandwidth } = profile.ceilings;
  const ridge = peak / bandwidth;
  const intensities = steps.map((step) => step.flops / step.bytes).concat(ridge);
  const xAxis = logAxis(smallest(intensities), largest(intensities));
  const [first, last] = [xAxis.ticks[0], xAxis.ticks.at(-1)];
  const rates = steps.map((step) => step.flops_per_s).concat(peak, first * bandwidth);
  const slowest = largest(steps.map((step) => step.time_ms));
  const plot = chart(
    { ...xAxis, title: "FLOP for each byte moved", format: figures },
    { ...logAxis(smallest(rates), largest(rates)), title: "FLOP/s", format: count },
    (x, y) => [
      svg("path", {
        class: "line unknown",
        d: `M${x(first)},${y(first * bandwidth)} L${x(ridge)},${y(peak)} H${x(last)}`,
      }),
      steps.map((step) =>
        svg(
          "circle",
          {
            class: `mark step ${step.bound}`,
            cx: x(step.flops / step.bytes),
            cy: y(step.flops_per_s),
            r: 2.5 + 6 * Math.sqrt(step.time_ms / slowest),
            click: () => showStep(step),
          },
          tooltip(step),
        ),
      ),
    ],
  );
  const ceilings = `${count(peak, "FLOP/s")} and ${count(bandwidth, "B/s")}`;
  return section("Roofline", [`Ceilings of ${ceilings}. Bound by`, boundLegend()], plot);
}

function distribution(profile) {
  const { samples_ms: samples, latency_ms: latency } = profile;
  // One stalled run would squeeze all the others into a single bin.
  const cut = Math.min(latency.max, latency.p99, latency.p90 + 3 * (latency.p90 - latency.min));
  const shown = samples.length < 100 ? samples : samples.filter((ms) => ms <= cut);
  const xAxis = linearAxis(latency.min, largest(shown));
  const [first, last] = [xAxis.ticks[0], xAxis.ticks.at(-1)];
  const bins = new Array(50).fill(0);
  for (const ms of shown)
    bins[Math.max(0, Math.min(49, Math.floor(xAxis.at(ms) * 50)))] += 100 / samples.length;
  const edge = (i) => first + ((last - first) * i) / 50;
  const [unit, scale] = last < 1 ? ["µs", 1e3] : ["ms", 1];
  const plot = chart(
    { ...xAxis, title: unit, format: (ms) => String(Number((ms * scale).toPrecision(6))) },
    { ...linearAxis(0, largest(bins)), title: "% of runs", format: figures },
    (x, y) =>
      bins.map((share, i) =>
        svg("rect", {
          class: "mark compute",
          x: x(edge(i)),
          y: y(share),
          width: x(edge(1)) - x(edge(0)) - 1,
          height: y(0) - y(share),
        }),
      ),
  );
  const marks = ["min", "median", "p90", "p99", "max"].map((k) => `${k} ${duration(latency[k])}`);
  return section("Latency", `${profile.runs} runs: ${marks.join(", ")}`, plot);
}

// ---- Tables ----

// A column has a `title`, a sorting `key`, and optionally a `cell` and a `style`.
function sortableTable(columns, items, attributesOf) {
  const rows = items.map((item) => {
    const cells = columns.map((column) =>
      html("td", { class: column.style ?? "" }, (column.cell ?? column.key)(item)),
    );
    return { item, node: html("tr", attributesOf(item), cells) };
  });
  const body = html("tbody", {}, rows.map((row) => row.node));
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);

  function sortBy(column, heading) {
    const current = heading.getAttribute("aria-sort");
    const descends = current ? current === "ascending" : !column.ascendsFirst;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
    rows.sort((a, b) => compare(column.key(a.item), column.key(b.item)) * (descends ? -1 : 1));
    for (const row of rows) body.append(row.node);
  }
  const headings = columns.map((column) => {
    const click = (event) => sortBy(column, event.currentTarget);
    const keydown = (event) => event.key === "Enter" && click(event);
    return html("th", { class: column.style ?? "", tabindex: 0, click, keydown }, column.title);
  });
  const table = html("table", {}, html("thead", {}, html("tr", {}, headings)), body);
  return html("div", { class: "scroll" }, table);
}

function choose(row) {
  for (const other of row.parentNode.children) other.classList.toggle("chosen", other === row);
}

function showStep(step) {
  const row = document.getElementById(`step-${step.index}`);
  row.hidden = false;
  choose(row);
  row.scrollIntoView({ block: "center" });
}

function stepTable(profile) {
  const steps = profile.per_layer_info;
  const total = sum(steps.map((step) => step.time_ms)) || 1;
  const slowest = largest(steps.map((step) => step.time_ms)) || 1;
  const text = { style: "text", ascendsFirst: true };
  const wrapped = { style: "text wrap", ascendsFirst: true };
  const scaled = (title, field, unit) => ({
    title,
    key: (step) => step[field],
    cell: (step) => figures(step[field] / unit),
  });
  const columns = [
    { title: "#", key: (step) => step.index, ascendsFirst: true },
    { title: "Layers", key: (step) => step.name, ...wrapped },
    { title: "Time", key: (step) => step.time_ms, cell: (step) => duration(step.time_ms) },
    {
      title: "Share",
      style: "text",
      key: (step) => step.time_ms,
      cell: (step) => [
        html("span", {
          class: `bar ${step.bound}`,
          style: `width: ${1 + (90 * step.time_ms) / slowest}px`,
        }),
        `${((100 * step.time_ms) / total).toFixed(1)}%`,
      ],
    },
    { title: "Bound", key: (step) => step.bound, ...text },
    { title: "At ceiling", key: (step) => step.ideal_ms, cell: (step) => duration(step.ideal_ms) },
    scaled("MFLOP", "flops", 1e6),
    scaled("MB", "bytes", 1e6),
    scaled("GFLOP/s", "flops_per_s", 1e9),
    scaled("GB/s", "bytes_per_s", 1e9),
    {
      title: "Kernel and shapes",
      key: (step) => step.kernel,
      cell: (step) => [
        `${step.kernel}, ${step.precision}`,
        html("small", {}, `${shapes(step.input_shapes)} → ${shapes(step.output_shapes)}`),
      ],
      ...wrapped,
    },
  ];
  const table = sortableTable(columns, steps, (step) => ({ id: `step-${step.index}` }));
  function input(event) {
    const wanted = event.target.value.toLowerCase();
    for (const row of table.querySelectorAll("tbody tr"))
      row.hidden = !row.textContent.toLowerCase().includes(wanted);
  }
  const filter = html("input", { type: "search", placeholder: "Filter by layer or kernel", input });
  return section("Steps", "Click a heading to sort.", filter, table);
}

// ---- The fused graph ----

// Each step lies one row below its lowest source, and as near under its sources as there is room.
function layOut(steps) {
  const places = [];
  const rows = [];
  for (const step of steps) {
    const row = 1 + largest(step.sources.map((source) => places[source].row).concat(-1));
    places.push({ row });
    (rows[row] ??= []).push(step);
  }
  for (const row of rows) {
    const wish = (step) =>
      sum(step.sources.map((source) => places[source].column)) / (step.sources.length || 1);
    row.sort((a, b) => wish(a) - wish(b));
    let previous = -Infinity;
    const columns = row.map((step) => (previous = Math.max(wish(step), previous + 1)));
    const drift = (sum(columns) - sum(row.map(wish))) / row.length;
    row.forEach((step, i) => (places[step.index].column = columns[i] - drift));
  }
  const leftmost = smallest(places.map((place) => place.column));
  for (const place of places) place.column -= leftmost;
  return { places, height: rows.length, width: 1 + largest(places.map((place) => place.column)) };
}

function fusedGraph(profile) {
  const steps = profile.per_layer_info;
  if (!steps.length) return [];
  const [boxWidth, boxHeight, pitchX, pitchY, margin] = [230, 38, 250, 66, 90];
  const { places, width, height } = layOut(steps);
  const x = (index) => margin + (places[index].column + 0.5) * pitchX;
  const y = (index) => 12 + places[index].row * pitchY;
  const slowest = largest(steps.map((step) => step.time_ms)) || 1;

  // An edge that skips rows straight down swings out to the side, clear of the boxes between.
  function edge(from, to) {
    const isVertical = Math.abs(x(from) - x(to)) < pitchX / 4;
    const skipped = isVertical ? places[to].row - places[from].row - 1 : 0;
    const [startX, endX] = [from, to].map((i) => x(i) + (skipped ? boxWidth / 2 : 0));
    const startY = y(from) + (skipped ? boxHeight / 2 : boxHeight);
    const endY = y(to) + (skipped ? boxHeight / 2 : 0);
    const swing = Math.min(margin, 20 + 10 * skipped);
    const middle = (startY + endY) / 2;
    const controls = skipped
      ? `${startX + swing},${startY} ${endX + swing},${endY}`
      : `${startX},${middle} ${endX},${middle}`;
    return svg("path", { class: "edge", d: `M${startX},${startY} C${controls} ${endX},${endY}` });
  }

  function box(step) {
    const letters = Array.from(step.name);
    const name = letters.length > 30 ? `${letters.slice(0, 29).join("")}…` : step.name;
    const frame = { x: -boxWidth / 2, width: boxWidth, height: boxHeight, rx: 6 };
    const shade = 0.06 + (0.5 * step.time_ms) / slowest;
    return svg(
      "g",
      {
        class: `step ${step.bound}`,
        transform: `translate(${x(step.index)},${y(step.index)})`,
        click: () => showStep(step),
      },
      tooltip(step),
      svg("rect", { ...frame, fill: "var(--page)" }),
      svg("rect", { ...frame, fill: "currentColor", "fill-opacity": shade, stroke: "currentColor" }),
      svg("text", { y: 16, "text-anchor": "middle" }, name),
      svg("text", { y: 31, "text-anchor": "middle" }, `#${step.index}, ${duration(step.time_ms)}`),
    );
  }
  const picture = svg(
    "svg",
    { width: width * pitchX + 2 * margin, height: height * pitchY + 4 },
    steps.map((step) => step.sources.map((source) => edge(source, step.index))),
    steps.map(box),
  );
  const caption = ["A box for each step, deeper in colour the longer it takes. Bound by"];
  return section(
    "Fused graph",
    [caption, boundLegend()],
    html("div", { class: "scroll graph" }, picture),
  );
}

// ---- The page ----

function summary(profile) {
  const { latency_ms: latency, per_layer_info: steps } = profile;
  const total = sum(steps.map((step) => step.time_ms));
  const card = (title, value, detail) => html("div", {}, title, html("b", {}, value), detail);
  const rate = (profile.flops / latency.median) * 1e3;
  const inputs = profile.inputs.map((input) => `${input.name} ${shapes([input.shape])}`);
  const weights = profile.seeded_weights ? ", seeded weights" : "";
  return [
    html("p", {}, `${profile.precision}, input ${inputs.join(", ")}${weights}`),
    html(
      "div",
      { class: "cards" },
      card("Median latency", duration(latency.median), `p99 ${duration(latency.p99)}`),
      card("Host to host", duration(profile.host_latency_ms.median), "with both copies"),
      card("Throughput", `${figures(profile.throughput)}/s`, count(rate, "FLOP/s")),
      card("Steps", steps.length, `adding up to ${duration(total)}`),
      card(
        "Memory",
        count(profile.weight_bytes + profile.activation_bytes, "B"),
        `${count(profile.weight_bytes, "B")} of weights`,
      ),
      card("Build", duration(profile.build_ms), `kiln ${profile.kiln}`),
    ),
  ];
}

function showProfile(container, profile) {
  container.replaceChildren();
  fill(container, {}, [
    summary(profile),
    html("div", { class: "pair" }, roofline(profile), distribution(profile)),
    stepTable(profile),
    fusedGraph(profile),
  ]);
  for (const graph of container.querySelectorAll(".graph"))
    graph.scrollLeft = (graph.scrollWidth - graph.clientWidth) / 2;
}

function sweepPlot(points, title, valueOf, format) {
  const batches = [...new Set(points.map((point) => point.batch))].sort((a, b) => a - b);
  const span = Math.log(batches.at(-1) / batches[0]);
  const at = (batch) => (span ? Math.log(batch / batches[0]) / span : 0.5);
  const series = [["compute", "fp32"], ["memory", "fp16"]]
    .map(([style, name]) => [style, name, points.filter((point) => point.precision === name)])
    .filter(([, , own]) => own.length);
  const plot = chart(
    { ticks: batches, at, title: "batch", format: String },
    { ...linearAxis(0, largest(points.map(valueOf))), title: "", format },
    (x, y) =>
      series.map(([style, , own]) => {
        const places = own.sort((a, b) => a.batch - b.batch).map((p) => [x(p.batch), y(valueOf(p))]);
        return [
          svg("polyline", { class: `line ${style}`, points: places.join(" ") }),
          places.map(([cx, cy]) => svg("circle", { class: `mark ${style}`, cx, cy, r: 4 })),
        ];
      }),
  );
  return section(title, legend(series), plot);
}

function sweep(points, details) {
  const timed = points.filter((point) => !point.error);
  const median = (point) => point.latency_ms.median;
  const throughput = (point) => point.throughput;
  const measured = (title, valueOf, format) => ({
    title,
    key: (point) => (point.error ? 0 : valueOf(point)),
    cell: (point) => (point.error ? "–" : format(valueOf(point))),
  });
  const columns = [
    { title: "Batch", key: (point) => point.batch, ascendsFirst: true },
    { title: "Precision", key: (point) => point.precision, style: "text" },
    measured("Median", median, duration),
    measured("p99", (point) => point.latency_ms.p99, duration),
    measured("Host to host", (point) => point.host_latency_ms.median, duration),
    measured("Inferences/s", throughput, figures),
    { title: "Note", key: (point) => point.error ?? "", style: "text wrap" },
  ];
  const table = sortableTable(columns, points, (point) => ({
    click(event) {
      if (point.error) return;
      choose(event.currentTarget);
      showProfile(details, point);
    },
  }));
  const plots = timed.length
    ? [
        sweepPlot(timed, "Median latency", median, duration),
        sweepPlot(timed, "Inferences a second", throughput, count),
      ]
    : [];
  return [
    html("div", { class: "pair" }, plots),
    section("Sweep", "Click a row for its profile.", table),
    timed.length ? html("h2", {}, "Profile") : [],
  ];
}

const report = JSON.parse(document.getElementById("data").textContent);
const details = html("div", {});
document.title = `${report.model} - kiln`;
fill(document.body, {}, [
  html("h1", {}, report.model),
  html("p", {}, `${report.device}: ${report.device_description}`),
  report.sweep.length > 1 ? sweep(report.sweep, details) : [],
  details,
]);
const firstTimed = report.sweep.find((point) => !point.error);
if (firstTimed) showProfile(details, firstTimed);
