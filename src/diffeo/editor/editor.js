// The editor's front end, for the browser and for notebooks. It only sends gestures and shows frames.

const LAYOUT = `
<div class="diffeo-editor" tabindex="0">
  <div class="stage"><canvas></canvas><div class="overlay"></div><svg class="handles"></svg></div>
  <aside>
    <h1>diffeo <span class="name"></span></h1>
    <div class="for-picture">
      <p>Drag any point. Click to pin one, and double-click a handle to remove it.</p>
      <label>Space <select name="space">
        <option value="cpab">CPAB</option><option value="lddmm">LDDMM</option>
      </select></label>
      <label>Boundary <select name="boundary">
        <option>sliding</option><option>fixed</option><option>free</option>
      </select></label>
      <label>Preserve area <input type="checkbox" name="volume"></label>
      <label>Time <input type="range" name="time" min="-1" max="2" step="0.05"><output></output></label>
    </div>
    <div class="for-modes"></div>
    <label>Show grid <input type="checkbox" name="grid"></label>
    <div class="buttons">
      <button name="undo">Undo</button><button name="redo">Redo</button><button name="reset">Reset</button>
    </div>
    <div class="buttons"><button name="picture">Save picture</button><button name="warp">Save warp</button></div>
    <p class="status" role="status"></p>
  </aside>
</div>`;

const CONTINUOUS = new Set(["drag", "time", "modes"]);
const DELAY = "Working. The first use of a space compiles it, which takes a few seconds.";
const GRAB_PIXELS = 12;

// One request is under way at a time. While it is, a newer position replaces the one that waits.
function connect(model, show, showDelay) {
  const waiting = [];
  let [busy, timer, unshown, showing] = [false, 0, 0, Promise.resolve()];
  const next = () => {
    clearTimeout(timer);
    busy = waiting.length > 0;
    if (!busy) return;
    timer = setTimeout(showDelay, 700);
    model.send(waiting.shift());
  };
  model.on("msg:custom", (frame) => {
    next();
    unshown++;
    // Pictures are decoded off the page's thread, while the next one is made, and shown in order.
    showing = showing
      .then(() => frame.picture && createImageBitmap(blobOf(frame.picture)))
      .then((picture) => show({ ...frame, picture }, --unshown === 0 && !busy));
  });
  return (request) => {
    const last = waiting.at(-1);
    if (CONTINUOUS.has(request.action) && last?.action === request.action && last.gesture === request.gesture) {
      waiting.pop();
    }
    waiting.push(request);
    if (!busy) next();
  };
}

function blobOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let k = 0; k < bytes.length; k++) bytes[k] = text.charCodeAt(k);
  return new Blob([bytes]);
}

function download({ name, content }) {
  const href = URL.createObjectURL(blobOf(content));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function handleMarkup({ handles, sources, short }) {
  const [x, y] = [0, 1].map((axis) => (point) => `"${100 * point[axis]}%"`);
  const one = (at, k) =>
    `<line x1=${x(sources[k])} y1=${y(sources[k])} x2=${x(at)} y2=${y(at)} />` +
    `<circle cx=${x(at)} cy=${y(at)} r="7" class="${short[k] ? "short" : ""}" />`;
  return handles.map(one).join("");
}

// `handles` is where the handles will be once every request so far is answered.
function followPointer(stage, send, handles) {
  let grabbed = null;
  const locate = (event) => {
    const { left, top, width, height } = stage.getBoundingClientRect();
    const at = [(event.clientX - left) / width, (event.clientY - top) / height];
    const distances = handles.map(([x, y]) => Math.hypot((x - at[0]) * width, (y - at[1]) * height));
    return { at, index: distances.indexOf(Math.min(GRAB_PIXELS, ...distances)) };
  };
  stage.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const { at, index } = locate(event);
    grabbed = { index: index < 0 ? handles.push(at) - 1 : index, gesture: Math.random() };
    if (index < 0) send({ action: "add", at, gesture: grabbed.gesture });
    stage.setPointerCapture(event.pointerId);
  };
  stage.onpointermove = (event) => {
    if (!grabbed) return;
    handles[grabbed.index] = locate(event).at;
    send({ action: "drag", ...grabbed, at: handles[grabbed.index] });
  };
  stage.onpointerup = stage.onpointercancel = () => (grabbed = null);
  stage.ondblclick = (event) => {
    const { index } = locate(event);
    if (index < 0) return;
    handles.splice(index, 1);
    send({ action: "remove", index });
  };
}

function addSliders(panel, { shares, reach }, send) {
  const slider = (share, k) =>
    `<label><span>Mode ${k + 1} <small>${(100 * share).toFixed(0)}%</small></span>` +
    `<input type="range" min="${-reach}" max="${reach}" step="0.1"><output></output></label>`;
  panel.innerHTML = shares.map(slider).join("") || "<p>The subjects do not differ, so there are no modes.</p>";
  let gesture = Math.random();
  panel.onchange = () => (gesture = Math.random());
  panel.oninput = () => {
    send({ action: "modes", gesture, values: [...panel.querySelectorAll("input")].map((input) => input.valueAsNumber) });
  };
}

function bindControls(root, control, send) {
  for (const name of ["space", "boundary", "volume"]) {
    control(name).onchange = () => {
      const [space, boundary, volume] = [control("space").value, control("boundary").value, control("volume").checked];
      send({ action: "settings", space, boundary, volume });
    };
  }
  control("time").oninput = () => send({ action: "time", value: control("time").valueAsNumber });
  control("grid").onchange = () => send({ action: "grid", value: control("grid").checked });
  for (const action of ["undo", "redo", "reset"]) control(action).onclick = () => send({ action });
  for (const what of ["picture", "warp"]) control(what).onclick = () => send({ action: "save", what });
  root.onkeydown = (event) => {
    const key = event.key.toLowerCase();
    if (!(event.ctrlKey || event.metaKey) || !["z", "y"].includes(key)) return;
    event.preventDefault();
    event.stopPropagation();
    send({ action: key === "y" || event.shiftKey ? "redo" : "undo" });
  };
}

function render({ model, el }) {
  el.innerHTML = LAYOUT;
  const find = (selector) => el.querySelector(selector);
  const control = (name) => find(`[name="${name}"]`);
  const [root, stage, modes, handles] = [find(".diffeo-editor"), find(".stage"), find(".for-modes"), []];
  const enqueue = connect(model, show, () => (find(".status").textContent = DELAY));
  const send = (request) => ((root.ariaBusy = true), enqueue(request));

  // Controls follow a frame only when no newer request waits, or they would jump back under the hand.
  function showPicture(frame, settled) {
    find("canvas").getContext("bitmaprenderer").transferFromImageBitmap(frame.picture);
    find(".handles").innerHTML = handleMarkup(frame);
    find(".for-picture output").textContent = frame.time.toFixed(2);
    if (frame.short.includes(true)) find(".status").textContent ||= "Red handles cannot reach their targets.";
    if (!settled) return;
    handles.splice(0, Infinity, ...frame.handles);
    [control("space").value, control("boundary").value] = [frame.settings.space, frame.settings.boundary];
    [control("volume").checked, control("time").value] = [frame.settings.volume, frame.time];
    control("boundary").disabled = control("volume").disabled = frame.settings.space !== "cpab";
  }

  function showModes(frame, settled) {
    modes.querySelectorAll("label").forEach((label, k) => {
      label.querySelector("output").textContent = `${frame.deviations[k].toFixed(1)} σ`;
      if (settled) label.querySelector("input").value = frame.deviations[k];
    });
  }

  function start(frame) {
    root.dataset.kind = frame.kind;
    find(".name").textContent = frame.name;
    if (frame.kind === "modes") return addSliders(modes, frame, send);
    stage.style.setProperty("--aspect", frame.aspect);
    followPointer(stage, send, handles);
  }

  function show(frame, settled) {
    find(".status").textContent = frame.error ?? "";
    if (!frame.kind) return;
    if (!root.dataset.kind) start(frame);
    find(".overlay").innerHTML = frame.overlay;
    (frame.kind === "picture" ? showPicture : showModes)(frame, settled);
    [control("undo").disabled, control("redo").disabled] = [!frame.canUndo, !frame.canRedo];
    if (settled) control("grid").checked = frame.grid;
    if (frame.download) download(frame.download);
    root.ariaBusy = !settled;
  }

  bindControls(root, control, send);
  send({ action: "show" });
}

export default { render };
