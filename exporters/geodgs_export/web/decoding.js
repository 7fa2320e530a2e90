// Reads the blocks that encoding.py writes and describes.

export const TIMED_CHANNELS = 13; // the higher harmonics, which follow, are constant

class PlaneReader {
  #at = 0;

  constructor(buffer, count) {
    [this.bytes, this.view, this.count] = [new Uint8Array(buffer), new DataView(buffer), count];
  }

  /** The next plane, as multiples of `steps` times `factor`; null if it is all zero. */
  read(steps, factor) {
    const { bytes, count } = this, kind = bytes[this.#at++], start = this.#at;
    if (!kind) return null;
    const plane = new Float32Array(count);
    let large = start + count, value = 0;
    for (let i = 0; i < count; i++) {
      let zigzag = bytes[start + i];
      if (zigzag === 255) zigzag = this.view.getUint32((large += 4) - 4, true);
      let number = (zigzag >>> 1) ^ -(zigzag & 1);
      if (kind === 2) number += Math.floor(value / steps[i] + 0.5);
      value = number * steps[i];
      plane[i] = value * factor;
    }
    this.#at = large;
    return plane;
  }
}

/** For each channel, the plane of each frequency. */
export function readSpectra(block, buffer) {
  const reader = new PlaneReader(buffer, block.count), ones = new Float32Array(block.count).fill(1);
  const steps = [0, 1, 2].map(() => reader.read(ones, 1)?.map((level) => 2 ** level) ?? ones);
  return block.channels.map(([level, factor], channel) => {
    const length = channel < TIMED_CHANNELS ? block.frames : 1;
    return Array.from({ length }, () => reader.read(steps[level], factor));
  });
}

/** One channel of every track, `age` frames into the block: the inverse cosine transform. */
export function channelAt(block, spectrum, age) {
  const { count, frames } = block, values = new Float32Array(count);
  spectrum.forEach((plane, frequency) => {
    if (!plane) return;
    const wave = Math.cos((Math.PI * frequency * (age + 0.5)) / frames);
    const weight = wave * Math.sqrt((frequency ? 2 : 1) / frames);
    for (let i = 0; i < count; i++) values[i] += weight * plane[i];
  });
  return values;
}

/** In place, from three channels on the colour axes to red, green and blue. */
export function toRgb([a, b, c]) {
  for (let i = 0; i < a.length; i++) {
    const grey = a[i] / Math.sqrt(3), warm = b[i] / Math.SQRT2, pink = c[i] / Math.sqrt(6);
    a[i] = grey + warm + pink;
    b[i] = grey - 2 * pink;
    c[i] = grey - warm + pink;
  }
  return [a, b, c];
}
