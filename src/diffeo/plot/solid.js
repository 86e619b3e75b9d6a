// <diffeo-solid>: points, lines and surfaces in 3D. Dragging one turns every one on the page.
if (!customElements.get("diffeo-solid")) {
  const MISSING = -32768;
  const LIGHT = [-0.35, 0.45, 0.82];
  const solids = new Set();
  const camera = { turn: 0, tilt: 0 };

  const unpack = (text, Type) => new Type(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);

  function rotated(points) {
    const [a, b] = [Math.cos(camera.turn), Math.sin(camera.turn)];
    const [c, d] = [Math.cos(camera.tilt), Math.sin(camera.tilt)];
    return Array.from({ length: points.length / 3 }, (_, k) => {
      const [x, y, z] = points.subarray(3 * k, 3 * k + 3);
      const depth = a * z - b * x;
      return x === MISSING ? null : [a * x + b * z, c * y - d * depth, d * y + c * depth];
    });
  }

  function faces(mark) {
    const [points, found] = [rotated(mark.points), []];
    for (let k = 0; k < mark.triangles.length; k += 3) {
      const corners = [0, 1, 2].map((corner) => points[mark.triangles[k + corner]]);
      if (corners.includes(null)) continue;
      const [u, v] = [1, 2].map((corner) => corners[corner].map((value, i) => value - corners[0][i]));
      const normal = [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]];
      const facing = Math.abs(normal.reduce((sum, n, i) => sum + n * LIGHT[i], 0)) / (Math.hypot(...normal) || 1);
      const first = (3 * mark.triangles[k]) % mark.colours.length;
      const colour = mark.colours.slice(first, first + 3).map((level) => level * (0.45 + 0.55 * facing));
      found.push({ corners, colour: `rgb(${colour})`, depth: corners[0][2] + corners[1][2] + corners[2][2] });
    }
    return found;
  }

  function paint(pen, marks, pixel) {
    pen.lineCap = pen.lineJoin = "round";
    pen.lineWidth = 0.6 * pixel; // Covers the seams between triangles.
    const all = marks.filter((mark) => mark.triangles).flatMap(faces);
    for (const { corners, colour } of all.sort((p, q) => p.depth - q.depth)) {
      pen.beginPath();
      for (const [x, y] of corners) pen.lineTo(x, y);
      pen.closePath();
      pen.fillStyle = pen.strokeStyle = colour;
      pen.fill();
      pen.stroke();
    }
    for (const mark of marks.filter((mark) => !mark.triangles)) {
      pen.beginPath();
      rotated(mark.points).forEach((point, k, points) => {
        if (!point) return;
        if (k % mark.length === 0 || !points[k - 1]) pen.moveTo(point[0] + 0.01, point[1]);
        pen.lineTo(point[0], point[1]);
      });
      Object.assign(pen, { strokeStyle: mark.colour, lineWidth: 1.33 * mark.width * pixel, globalAlpha: mark.opacity ?? 1 });
      pen.stroke();
    }
  }

  // A solid is painted only while it is in sight.
  const sight = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes) {
      solids[isIntersecting ? "add" : "delete"](target);
      if (isIntersecting) target.redraw();
    }
  });

  customElements.define("diffeo-solid", class extends HTMLElement {
    connectedCallback() {
      const { size, marks } = JSON.parse(this.dataset.scene);
      this.size = size;
      this.marks = marks.map((mark) => ({
        ...mark,
        points: unpack(mark.points, Int16Array),
        triangles: mark.triangles && unpack(mark.triangles, Uint16Array),
        colours: mark.colours && unpack(mark.colours, Uint8Array),
      }));
      this.canvas = document.createElement("canvas");
      this.style.aspectRatio = Math.min(Math.max(size[0] / size[1], 0.9), 1.5);
      this.replaceChildren(this.canvas);
      this.onpointerdown = (event) => this.setPointerCapture(event.pointerId);
      this.onpointermove = (event) => {
        if (!this.hasPointerCapture(event.pointerId)) return;
        camera.turn += event.movementX / 100;
        camera.tilt += event.movementY / 100;
        solids.forEach((solid) => solid.redraw());
      };
      sight.observe(this);
      if (this.clientWidth) this.redraw();
    }

    disconnectedCallback() {
      sight.unobserve(this);
      solids.delete(this);
    }

    redraw() {
      this.request ||= requestAnimationFrame(() => {
        this.request = 0;
        const width = (this.canvas.width = this.clientWidth * devicePixelRatio);
        const height = (this.canvas.height = this.clientHeight * devicePixelRatio);
        const gain = Math.min(width / this.size[0], height / this.size[1]);
        const pen = this.canvas.getContext("2d");
        pen.setTransform(gain, 0, 0, -gain, width / 2, height / 2);
        paint(pen, this.marks, devicePixelRatio / gain);
      });
    }
  });
}
