// Blocks of tracks as one of Spark's meshes, which shows one frame at a time.

import { ExtSplats, SplatMesh, utils } from "@sparkjsdev/spark";
import { TIMED_CHANNELS, channelAt, readSpectra, toRgb } from "./decoding.js";

const SH_DC = 0.5 / Math.sqrt(Math.PI);
const HARMONICS = ["sh1", "sh2", "sh3a", "sh3b"]; // Spark's arrays, of four terms each
const AHEAD = 2; // frames whose blocks are decoded early

const termsOf = (block) => (block.channels.length - TIMED_CHANNELS) / 3;
const overlaps = (block, from, to) => block.first <= to && from < block.first + block.frames;

function packHarmonics(block, spectra) {
  const arrays = [];
  for (let term = 0; term < termsOf(block); term++) {
    const own = spectra.slice(TIMED_CHANNELS + 3 * term).slice(0, 3);
    const [r, g, b] = toRgb(own.map((spectrum) => channelAt(block, spectrum, 0)));
    const array = (arrays[term >> 2] ??= new Uint32Array(4 * block.count));
    for (let i = 0; i < block.count; i++) {
      array[4 * i + (term & 3)] = utils.encodeExtRgb(r[i], g[i], b[i]);
    }
  }
  return arrays;
}

function packSplats(block, spectra, age, arrays, offset) {
  const channels = spectra.slice(0, TIMED_CHANNELS).map((each) => channelAt(block, each, age));
  const [longitude, latitude, logDistance, qx, qy, qz, sx, sy, sz, root] = channels;
  const [r, g, b] = toRgb(channels.slice(-3)), [x, y, z] = block.eye;
  for (let i = 0; i < block.count; i++) {
    const distance = Math.exp(logDistance[i]), level = distance * Math.cos(latitude[i]);
    utils.encodeExtSplat(
      arrays, offset + i,
      x + level * Math.sin(longitude[i]),
      y + distance * Math.sin(latitude[i]),
      z + level * Math.cos(longitude[i]),
      Math.exp(sx[i]), Math.exp(sy[i]), Math.exp(sz[i]),
      2 * qx[i], 2 * qy[i], 2 * qz[i], 1 - qx[i] ** 2 - qy[i] ** 2 - qz[i] ** 2,
      Math.min(Math.max(root[i], 0) ** 2, 0.99),
      SH_DC * r[i] + 0.5, SH_DC * g[i] + 0.5, SH_DC * b[i] + 0.5,
    );
  }
}

export class Layer {
  #decoded = new Map();
  #shown;

  constructor(blocks, inflate) {
    const counts = [];
    let most = 0, terms = 0;
    for (const block of blocks) {
      terms = Math.max(terms, termsOf(block));
      for (let frame = block.first; frame < block.first + block.frames; frame++) {
        most = Math.max(most, (counts[frame] = (counts[frame] ?? 0) + block.count));
      }
    }
    const array = () => new Uint32Array(4 * utils.getTextureSize(Math.max(most, 1)).maxSplats);
    this.harmonics = HARMONICS.slice(0, Math.ceil(terms / 4));
    const extra = Object.fromEntries(this.harmonics.map((name) => [name, array()]));
    this.splats = new ExtSplats({ extArrays: [array(), array()], extra });
    this.mesh = new SplatMesh({ extSplats: this.splats });
    [this.blocks, this.inflate] = [blocks, inflate];
  }

  async #decode(block) {
    const spectra = readSpectra(block, await this.inflate(block.data).arrayBuffer());
    return { block, spectra, harmonics: packHarmonics(block, spectra) };
  }

  async show(frame) {
    if (frame === this.#shown) return;
    const near = this.blocks.filter((block) => overlaps(block, frame, frame + AHEAD));
    const decoded = (block) => this.#decoded.get(block) ?? this.#decode(block);
    this.#decoded = new Map(near.map((block) => [block, decoded(block)]));
    const due = await Promise.all(near.filter((each) => overlaps(each, frame, frame)).map(decoded));
    const { extArrays, extra, textures } = this.splats;
    let offset = 0;
    for (const { block, spectra, harmonics } of due) {
      packSplats(block, spectra, frame - block.first, extArrays, offset);
      this.harmonics.forEach((name, i) => {
        extra[name].set(harmonics[i] ?? new Uint32Array(4 * block.count), 4 * offset);
      });
      offset += block.count;
    }
    extArrays[0].fill(0, 4 * offset); // no opacity
    const colours = Object.values(extra).map((entry) => entry.value); // once Spark has made them
    for (const texture of [...textures, ...colours]) if (texture) texture.needsUpdate = true;
    this.mesh.updateVersion();
    this.#shown = frame;
  }
}
