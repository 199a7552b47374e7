// Making elements, and unpacking the page's data. Text only ever enters the page as a text node.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const counted = (count) => count.toLocaleString("en-US");
const statusBadge = (status) => html("span", { class: `status ${status}` }, status);

/** Run the action that `keys` has for a key, unless the browser's own shortcut is meant. */
const onKeys = (keys) => (event) => {
  if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key](event);
};

/** Call `draw` whenever the element's width changes, the first time included. */
function onWidth(element, draw) {
  let drawn = 0;
  const observer = new ResizeObserver(() => {
    if (!element.isConnected) return observer.disconnect();
    if (element.clientWidth === drawn) return;
    drawn = element.clientWidth;
    requestAnimationFrame(draw);
  });
  observer.observe(element);
}

/** The inverse of `packed` in values.py. */
async function unpack(id) {
  const text = atob(byId(id).textContent);
  const deflated = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) deflated[at] = text.charCodeAt(at);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(0);
  return { content: JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))), data: bytes.subarray(end + 1) };
}

const manifest = (await unpack("manifest")).content;
// A new query each time: reading one that is listened to can swallow its event in Chromium.
const prefersDark = () => matchMedia("(prefers-color-scheme: dark)");
const theme = () => document.documentElement.dataset.theme ?? (prefersDark().matches ? "dark" : "light");
