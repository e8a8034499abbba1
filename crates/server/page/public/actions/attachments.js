// The images that are attached to a draft prompt.

import { h } from "../ui/dom.js";

/** @typedef {{ name: string, data: string }} Attachment An image, with its file in base64. */

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGES = 20;
/** The server accepts requests of 10 MiB. This leaves room for the prompt. */
const MAX_BASE64_CHARS = 9 << 20;
/** A larger file is scaled before it is sent, to the size at which the server would store it. */
const LARGE_BYTES = 2 << 20;
const MAX_SIDE_PX = 2000;

/**
 * @param {Attachment[]} initial
 * @param {object} listener
 * @param {() => void} listener.onChange Called when the user has added or removed an image.
 * @param {(error: unknown) => void} listener.onError
 */
export function attachments(initial, { onChange, onError }) {
  /** @type {Map<Attachment, HTMLElement>} */
  const rows = new Map();
  let reading = Promise.resolve();
  const list = h("ul", { class: "attached", "aria-label": "Attached images" });
  const picker = h("input", { type: "file", accept: TYPES.join(), multiple: true, hidden: true });
  const label = "Attach an image";
  const props = { type: "button", class: "attach", "aria-label": label, title: label };
  const button = h("button", { ...props, onclick: () => picker.click() }, "+");
  picker.addEventListener("change", () => {
    add([...(picker.files ?? [])]);
    picker.value = "";
  });
  initial.forEach(show);

  /** @param {File[]} files */
  function add(files) {
    for (const file of files) reading = reading.then(() => attach(file)).catch(onError);
  }

  /** @param {File} file */
  async function attach(file) {
    if (rows.size >= MAX_IMAGES) throw new Error(`A prompt can have ${MAX_IMAGES} images at most.`);
    const image = { name: file.name, data: await base64(await sendable(file)) };
    if ([...rows.keys(), image].reduce((sum, it) => sum + it.data.length, 0) > MAX_BASE64_CHARS) {
      throw new Error(`${file.name} does not fit in this prompt. Send it in the next one.`);
    }
    show(image);
    onChange();
  }

  /** @param {Attachment} image */
  function show(image) {
    const bytes = Uint8Array.from(atob(image.data), (it) => it.charCodeAt(0));
    const src = URL.createObjectURL(new Blob([bytes]));
    const onclick = () => {
      remove([image]);
      button.focus();
      onChange();
    };
    const row = h(
      "li",
      {},
      h("img", { src, alt: "", onload: () => URL.revokeObjectURL(src) }),
      h("bdi", { class: "name" }, image.name),
      h("button", { type: "button", "aria-label": `Remove ${image.name}`, onclick }, "×"),
    );
    rows.set(image, row);
    list.append(row);
  }

  /** @param {Attachment[]} images */
  function remove(images) {
    for (const image of images) {
      rows.get(image)?.remove();
      rows.delete(image);
    }
  }

  return {
    ...{ list, button, picker, add, remove },
    all: () => [...rows.keys()],
    /** Resolves when the files that have been added so far have been read. */
    ready: () => reading,
  };
}

/**
 * Checks that `file` is an image, and scales it if it is large.
 * @param {File} file
 * @returns {Promise<Blob>}
 */
async function sendable(file) {
  const bitmap = TYPES.includes(file.type) && (await createImageBitmap(file).catch(() => null));
  if (!bitmap) throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP image.`);
  if (file.size <= LARGE_BYTES) return file;
  const scale = Math.min(1, MAX_SIDE_PX / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(
    Math.ceil(bitmap.width * scale),
    Math.ceil(bitmap.height * scale),
  );
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: file.type === "image/jpeg" ? file.type : "image/webp" });
}

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
function base64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).replace(/^.*?,/, ""));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
