// Shows an image that is stored with a tree.

/** @import { Wire } from "../../wire.js" */
import * as api from "../client/api.js";
import { h } from "../ui/dom.js";
import { errorLine } from "../ui/widgets.js";

const MAX_HEIGHT_PX = 320;

/** Frees an image's data once its element is gone. */
const addresses = new FinalizationRegistry(URL.revokeObjectURL);

/**
 * The request needs the token, so the image is fetched by script, when it first comes into view.
 * @param {string} rootId
 * @param {Wire["StoredImage"]} image
 */
export function storedImage(rootId, { blob, name, width, height }) {
  const picture = h("img", { alt: name ?? "An image" });
  // The image has its final size before it loads, so that nothing below it moves.
  picture.style.aspectRatio = `${width} / ${height}`;
  picture.style.width = `${Math.min(width, (width / height) * MAX_HEIGHT_PX)}px`;
  const link = h("a", { target: "_blank", title: "Open at full size" }, picture);
  const problem = errorLine();
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((it) => it.isIntersecting)) return;
    observer.disconnect();
    load().catch(problem.show);
  });
  observer.observe(picture);

  async function load() {
    const address = URL.createObjectURL(await api.image(rootId, blob));
    addresses.register(picture, address);
    picture.src = link.href = address;
  }

  return h("div", { class: "picture" }, link, problem.element);
}
