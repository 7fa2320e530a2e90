// The camera: the filmed one, or an orbit that starts from it and travels with it.

import { Matrix4, PerspectiveCamera, Vector3 } from "three";
import { OrbitControls } from "three/addons/controls/OrbitControls.js";

const UP = new Vector3(0, -1, 0);
const FROM_OPENCV = new Matrix4().makeScale(1, -1, -1);
const FAR = 1e5; // times the near distance

const poseOf = (frame) => new Matrix4().set(...frame.camera_to_world.flat()).multiply(FROM_OPENCV);

export class View {
  camera = new PerspectiveCamera();
  #orbiter = new PerspectiveCamera(); // in the world as it lay around the camera of #anchor
  #anchor = null; // the frame at which the orbit began

  /** `isPath`: the filmed camera travels, rather than jumps from view to view. */
  constructor(canvas, isPath, onChange) {
    this.isPath = isPath;
    this.camera.up = this.#orbiter.up = UP;
    this.controls = new OrbitControls(this.#orbiter, canvas);
    this.controls.rotateSpeed = 0.3;
    this.controls.addEventListener("start", () => this.leave());
    this.controls.addEventListener("change", onChange);
  }

  get isFilmed() {
    return !this.#anchor;
  }

  rejoin() {
    this.#anchor = null;
  }

  /** Starts an orbit about the point straight ahead that is as far away as the subject. */
  leave() {
    if (this.#anchor) return;
    const { distance, near, height, fy } = (this.#anchor = this.frame), pose = poseOf(this.frame);
    this.#orbiter.position.setFromMatrixPosition(pose);
    this.#orbiter.fov = (360 / Math.PI) * Math.atan(height / fy / 2);
    this.controls.target.set(0, 0, -distance).applyMatrix4(pose);
    Object.assign(this.controls, { minDistance: 2 * near, maxDistance: 20 * distance });
    this.controls.update();
  }

  /** Returns the frame whose lens the camera now has. */
  place(frame) {
    const { camera } = this, followed = this.isPath ? frame : (this.#anchor ?? frame);
    const pose = poseOf(followed), { width, height, fx, fy, cx, cy, near } = followed;
    if (this.#anchor) {
      pose.multiply(poseOf(this.#anchor).invert());
      camera.position.copy(this.#orbiter.position).applyMatrix4(pose);
      camera.lookAt(this.controls.target.clone().applyMatrix4(pose));
    } else {
      pose.decompose(camera.position, camera.quaternion, new Vector3());
    }
    camera.updateMatrixWorld();
    const edges = [-cx / fx, (width - cx) / fx, cy / fy, (cy - height) / fy];
    camera.projectionMatrix.makePerspective(...edges.map((e) => e * near), near, FAR * near);
    this.frame = frame;
    return followed;
  }
}
