// The page's controls, and the loop that draws a frame whenever something has changed.

import { SparkRenderer } from "@sparkjsdev/spark";
import { Scene, WebGLRenderer } from "three";
import { Layer } from "./layer.js";
import { View } from "./view.js";

const MOST_PIXELS = 2560; // along the canvas's longer side
const element = (selector) => document.querySelector(selector);

class Clock {
  #start = null; // the time at which the first frame would have shown, while playing
  #held = 0;

  constructor(frames, fps) {
    this.times = frames.map(({ index }) => (1000 * (index - frames[0].index)) / fps);
    this.duration = this.times.at(-1) + (this.times[1] ?? 1);
  }

  get isPlaying() {
    return this.#start !== null;
  }

  get frame() {
    if (!this.isPlaying) return this.#held;
    const now = (performance.now() - this.#start) % this.duration;
    return this.times.findLastIndex((time) => time <= now);
  }

  hold(frame) {
    [this.#start, this.#held] = [null, Math.max(0, Math.min(frame, this.times.length - 1))];
  }

  toggle() {
    if (this.isPlaying) this.hold(this.frame);
    else if (this.times.length > 1) this.#start = performance.now() - this.times[this.#held];
  }
}

/** Sizes the canvas to the picture's shape, and returns its pixels for each of the picture's. */
function fit(renderer, { width, height }) {
  const { clientWidth, clientHeight } = element("main"), canvas = renderer.domElement;
  const shown = Math.min(clientWidth / width, clientHeight / height);
  // With fewer pixels than the splats were fitted to, they would alias.
  const wanted = Math.max(shown * devicePixelRatio, 1);
  const zoom = Math.min(wanted, MOST_PIXELS / Math.max(width, height));
  const size = [width, height].map((side) => Math.round(side * zoom));
  if (canvas.width !== size[0] || canvas.height !== size[1]) renderer.setSize(...size, false);
  Object.assign(canvas.style, { width: `${width * shown}px`, height: `${height * shown}px` });
  return zoom;
}

function listen(clock, view, redraw) {
  const on = (target, event, action) => {
    target.addEventListener(event, (details) => {
      action(details);
      redraw();
    });
  };
  on(element("#play"), "click", () => clock.toggle());
  on(element("#scrub"), "input", ({ target }) => clock.hold(target.valueAsNumber));
  on(element("#filmed"), "click", () => view.rejoin());
  on(window, "resize", () => {});
  on(window, "keydown", ({ key, target }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step && target.tagName !== "INPUT") clock.hold(clock.frame + step);
    if (key === " " && target.tagName !== "BUTTON") clock.toggle();
  });
}

/** Returns only by throwing. */
export async function play(data, inflate) {
  const { frames } = data, canvas = element("canvas");
  const renderer = new WebGLRenderer({ canvas, antialias: false });
  // The rules that the colours were fitted to: see geodgs/render.
  const spark = new SparkRenderer({
    renderer, autoUpdate: false, enableLod: false, accumExtSplats: true, sortRadial: false,
    blurAmount: 0, maxStdDev: 3.3, minAlpha: 1 / 255, maxPixelRadius: 2 * MOST_PIXELS,
  });
  const [still, moving] = [data.static, data.moving].map((blocks) => new Layer(blocks, inflate));
  const scene = new Scene().add(spark, still.mesh, moving.mesh);
  await Promise.all([still.show(0), still.mesh.initialized, moving.mesh.initialized]);

  let isStale = true;
  const redraw = () => (isStale = true);
  const clock = new Clock(frames, data.fps), view = new View(canvas, data.isPath, redraw);
  view.place(frames[0]);
  if (!data.isPath) view.leave(); // or the picture would jump at every frame
  if (!matchMedia("(prefers-reduced-motion)").matches) clock.toggle();
  listen(clock, view, redraw);
  element("#scrub").max = frames.length - 1;
  element("#status").textContent = "Drag to orbit, scroll to move closer";

  for (let shown; ; await new Promise(requestAnimationFrame)) {
    const { frame } = clock;
    if (!isStale && frame === shown) continue;
    [isStale, shown] = [false, frame];
    element("#play").textContent = clock.isPlaying ? "Pause" : "Play";
    element("#scrub").value = frame;
    await moving.show(frame);
    const lens = view.place(frames[frame]), { isFilmed } = view;
    await spark.update({ scene, camera: view.camera }); // sorts, so that no frame has a stale order
    spark.preBlurAmount = data.blur * fit(renderer, lens) ** 2;
    renderer.render(scene, view.camera);
    element("#frame").value = frames[frame].index;
    element("#filmed").setAttribute("aria-pressed", isFilmed);
  }
}
