// A view's data, from the server or from the packs built into the file.

const PAGE = JSON.parse(document.getElementById("data").textContent);
const LEFT_OUT = "This file leaves that out, to stay small. `bonsai eval view` on the run shows everything.";

const packOf = new Map(PAGE.packs?.flatMap((pack) => pack.addresses.map((each) => [each, pack])));
const loaded = new Map();

const has = (...parts) => !PAGE.packs || packOf.has(parts.join("/"));
const linkIfThere = (text, ...parts) => (has(...parts) ? link(text, ...parts) : text);

async function load(...parts) {
  const key = parts.join("/");
  if (!loaded.has(key)) loaded.set(key, await (PAGE.packs ? unpack(key) : request(parts)));
  return loaded.get(key);
}

// Asks the server again for what the view on show has loaded. Returns whether any of it changed.
async function reload() {
  const before = [...loaded];
  const now = await Promise.all(before.map(async ([key]) => [key, await request(key.split("/"))]));
  for (const [key, view] of now) loaded.set(key, view);
  return JSON.stringify(before) !== JSON.stringify(now);
}

async function request(parts) {
  const response = await fetch(parts.map(encodeURIComponent).join("/")).catch(() => {
    throw new Error("The server has stopped. Start `bonsai eval view` again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function unpack(key) {
  const pack = packOf.get(key);
  if (!pack) throw new Error(LEFT_OUT);
  const bytes = Uint8Array.from(atob(pack.views), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const views = await new Response(stream).json();
  return views[pack.addresses.indexOf(key)];
}
