const notice = document.getElementById("stale");
let currentAt = Date.now(), answeredAt = Date.now();

// Makes a node like its fresh copy, except for text that is selected. Returns whether nothing was left old.
function renew(node, fresh) {
  if (node.isEqualNode(fresh)) return true;
  const children = [...node.childNodes], others = [...fresh.childNodes];
  if (children.length && children.length === others.length && node.nodeName === fresh.nodeName) {
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const {name, value} of fresh.attributes) node.setAttribute(name, value);
    return children.map((child, place) => renew(child, others[place])).every(Boolean);
  }
  if (!getSelection().isCollapsed && getSelection().containsNode(node, true)) return false;
  node.replaceWith(fresh);
  return true;
}

async function refresh() {
  try {
    const reply = await fetch(location.href, {signal: AbortSignal.timeout(5000)});
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (renew(document.getElementById("runs"), page.getElementById("runs"))) currentAt = Date.now();
    answeredAt = Date.now();
  } catch {}  // showAge tells the viewer.
  setTimeout(refresh, 1000);
}

function showAge() {
  const age = Math.round((Date.now() - currentAt) / 1000), answers = Date.now() - answeredAt < 3000;
  notice.hidden = age < 4;
  if (notice.hidden) return;
  notice.textContent = `This page's data is ${age} s old. ` + (answers
    ? "Text is not renewed while it is selected."
    : "The scheduler does not answer. A local cluster ends with its run.");
  for (const badge of document.querySelectorAll(answers ? "none" : ".state.running, .state.waiting")) {
    badge.className = "state";
    badge.textContent = "unknown";
  }
}

setTimeout(refresh, 1000);
setInterval(showAge, 500);
