// Draws the timelines of plots.py with D3. Users' text is only ever set through `text()`.
"use strict";

const LABEL_GAP = 8;
// In pixels, for a mouse and for a finger. Less than that zooms nothing.
const LEAST_DRAG = 8, LEAST_SWIPE = 30;
// A ring and a cross, so that they differ without colour too.
const MARKS = {retried: "m-3.5,0a3.5,3.5 0 1,0 7,0a3.5,3.5 0 1,0 -7,0", failed: "m-4,-4l8,8m0,-8l-8,8"};

// Gives the labels, and the room that they need to their left. On a phone they are cut short.
function addLabels(svg, names, width) {
  const most = 0.3 * width - LABEL_GAP;
  const labels = svg.append("g").selectAll("text").data(names).enter().append("text")
    .attr({class: "label", dx: -LABEL_GAP, dy: "0.32em", "text-anchor": "end"})
    .text(name => name);
  const lengths = labels[0].map(label => label.getComputedTextLength());
  labels.text((name, index) => {
    const letters = [...name], room = Math.floor(letters.length * most / lengths[index]);
    return room >= letters.length ? name : `${letters.slice(0, Math.max(1, room - 2)).join("")}\u2026`;
  });
  return [labels, Math.min(most, Math.max(104, ...lengths)) + LABEL_GAP];
}

function drawTimeline(box, figure) {
  const svg = box.append("svg").attr({width: "100%", height: figure.height + 44});
  const [labels, left] = addLabels(svg, figure.bands.map(band => band.name), box.node().clientWidth);
  const size = {width: Math.max(100, box.node().clientWidth - left - 16), height: figure.height};
  const x = d3.scale.linear().range([0, size.width]);
  const y = d3.scale.linear().range([0, size.height]);

  const axis = d3.svg.axis().scale(x).ticks(Math.max(3, size.width / 120)).tickSize(-size.height, 0).tickPadding(8);
  const axisGroup = svg.append("g").attr({class: "axis", transform: `translate(${left},${size.height})`});
  axisGroup.append("text").attr({x: size.width / 2, y: 38, "text-anchor": "middle"})
    .text(`${figure.unit} since the start`);

  // An inner svg clips what is zoomed out of view.
  const area = svg.append("svg").attr(size).attr("x", left);
  const borders = area.selectAll("line").data(figure.bands).enter().append("line").attr("x2", size.width);
  const bars = area.append("g");
  bars.selectAll("path").data(figure.phases).enter().append("path")
    .attr({"data-phase": phase => phase.name, d: phase => phase.outline});
  const marks = area.selectAll(".mark").data(Object.keys(MARKS)).enter().append("path")
    .attr("class", kind => `mark ${kind}`);

  function show(times, heights) {
    x.domain(times);
    y.domain(heights);
    axisGroup.call(axis);
    bars.attr("transform", `translate(${x(0)},${y(0)}) scale(${x(1) - x(0)},${y(1) - y(0)})`);
    borders.attr({y1: band => y(band.bottom), y2: band => y(band.bottom)});
    marks.attr("d", kind => figure.rows.filter(row => row.mark === kind)
      .map(row => `M${x(row.end)},${y(row.middle)}${MARKS[kind]}`).join(""));
    labels.each(function (_, index) {
      const band = figure.bands[index];
      const top = Math.max(0, y(band.top)), bottom = Math.min(size.height, y(band.bottom));
      d3.select(this).attr({x: left, y: (top + bottom) / 2, display: bottom - top < 10 ? "none" : null});
    });
  }
  const showAllButton = d3.select(document.getElementById(`${box.attr("id")}-all`));
  function showAll() {
    show([0, figure.end], [0, figure.height]);
    showAllButton.classed("zoomed", false);
  }
  showAll();
  showAllButton.on("click", showAll);
  svg.on("dblclick", showAll);

  const surface = area.append("rect").attr("class", "background").attr(size);
  addZoom(surface, area.append("rect").attr("class", "extent"), size, (across, down) => {
    show(across.map(x.invert), down.map(y.invert));
    showAllButton.classed("zoomed", true);
  });
  addTooltip(surface, y, figure.rows);
}

// A drag that is nearly straight zooms along its own direction only, and a finger's only in time.
// The browser cancels a drag that it takes for a scroll: see `touch-action` in page.css.
function addZoom(surface, extent, size, zoom) {
  let start = null;
  function dragged() {
    const isTouch = d3.event.pointerType === "touch", end = d3.mouse(surface.node());
    const leasts = isTouch ? [LEAST_SWIPE, Infinity] : [LEAST_DRAG, LEAST_DRAG];
    const lengths = [size.width, size.height];
    const ranges = lengths.map((length, axis) => {
      const [from, to] = d3.extent([start[axis], Math.max(0, Math.min(length, end[axis]))]);
      return to - from < leasts[axis] ? null : [from, to];
    });
    return ranges.some(Boolean) ? ranges.map((range, axis) => range || [0, lengths[axis]]) : null;
  }
  function mark(ranges) {
    const [[left, right], [top, bottom]] = ranges || [[0, 0], [0, 0]];
    extent.attr({x: left, y: top, width: right - left, height: bottom - top});
  }
  function stop() {
    start = null;
    mark(null);
  }
  surface
    .on("pointerdown.zoom", function () {
      // A second finger means a pinch.
      if (!d3.event.isPrimary || d3.event.button) return stop();
      start = d3.mouse(this);
      this.setPointerCapture(d3.event.pointerId);
    })
    .on("pointermove.zoom", () => mark(start && dragged()))
    // Chromium would take a quick sideways swipe for a fling, and spend the next tap on stopping it.
    .on("touchmove.zoom", function () {
      if (!start || !d3.event.cancelable) return;
      const [across, down] = d3.mouse(this).map((end, axis) => Math.abs(end - start[axis]));
      if (across > down) d3.event.preventDefault();
    })
    .on("pointercancel.zoom", stop)
    .on("pointerup.zoom", () => {
      const ranges = start && dragged();
      stop();
      if (ranges) zoom(...ranges);
    });
}

function hideTooltip() {
  d3.select("#tooltip").attr("hidden", "");
}

// After a tap, and not after a swipe, a browser sends the events of a mouse.
function addTooltip(surface, y, rows) {
  const tooltip = d3.select("#tooltip");
  const bisect = d3.bisector(row => row.middle).left;
  function show() {
    const height = y.invert(d3.mouse(this)[1]), next = bisect(rows, height);
    const distance = row => Math.abs(row.middle - height);
    const [nearest] = rows.slice(Math.max(0, next - 1), next + 1).sort((a, b) => distance(a) - distance(b));
    if (!nearest) return;
    tooltip.attr("hidden", null).text(nearest.tooltip);
    const {offsetWidth, offsetHeight} = tooltip.node(), page = document.documentElement;
    const below = d3.event.clientY + 14, above = d3.event.clientY - 14 - offsetHeight;
    tooltip.style({
      left: `${Math.min(d3.event.clientX + 14, page.clientWidth - offsetWidth)}px`,
      top: `${below + offsetHeight > page.clientHeight ? above : below}px`,
    });
  }
  surface.on("mousemove", show).on("click", show).on("mouseleave", hideTooltip);
}

function drawFigures(figures) {
  let drawnWidth = null;
  function drawAll() {
    // A phone's window changes its height as the user scrolls, which must not undo a zoom.
    if (drawnWidth === document.body.clientWidth) return;
    drawnWidth = document.body.clientWidth;
    for (const [id, figure] of Object.entries(figures)) {
      drawTimeline(d3.select(document.getElementById(id)).text(""), figure);
    }
  }
  drawAll();
  window.addEventListener("resize", drawAll);
  window.addEventListener("touchstart", hideTooltip, {passive: true});
}
