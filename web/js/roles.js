// Each head's role.

/** Such as "temporal at 75% of steps", or nothing. */
function describeRole(view, cell) {
  const role = view.roles ? data.roles[view.roles.cells[cell]] : undefined;
  if (role === undefined) return "";
  const stability = view.roles.stability[cell];
  return stability < 1 ? `${role.name} at ${Math.round(100 * stability)}% of steps` : role.name;
}

function roleButton(view, cell, focus) {
  const name = nameOf(view, cell);
  const role = data.roles[view.roles.cells[cell]];
  const button = element("button", role && view.roles.stability[cell] < 1 ? "•" : "");
  button.className = name === focus ? "current" : "";
  button.title = `${name}: ${describeRole(view, cell) || "no value"}`;
  button.tabIndex = -1;
  button.dataset.head = name;
  if (role) button.style.background = role.colour;
  return button;
}

/** Blocks across and heads down, as in the heatmap. */
function renderRoles({ view, focus }) {
  byId("roles").hidden = view.roles === undefined;
  if (view.roles === undefined) return;
  const grid = byId("role-grid");
  grid.style.gridTemplateRows = `repeat(${view.heads.length + 1}, auto)`;
  grid.style.gridTemplateColumns = `auto repeat(${view.blocks.length}, minmax(0, 36px))`;
  const labels = (numbers) => numbers.map((one, i) => (numbers.length < 24 || i % 4 === 0 ? one : ""));
  const cells = [...labels(view.heads), ""].map((text) => element("span", text));
  labels(view.blocks).forEach((text, column) => {
    const first = column * view.heads.length;
    cells.push(...view.heads.map((_, row) => roleButton(view, first + row, focus)), element("span", text));
  });
  grid.replaceChildren(...cells);

  const keys = data.roles.map(({ name, colour }, role) => {
    const count = view.roles.cells.filter((one) => one === role).length;
    const key = Object.assign(element("button", `${count} ${name}`), { disabled: count === 0 });
    key.style.borderLeft = `12px solid ${colour}`;
    key.dataset.role = role;
    return key;
  });
  byId("role-keys").replaceChildren(...keys);
}

function cellsWithRole(view, role) {
  return [...view.roles.cells.keys()].filter((cell) => view.roles.cells[cell] === role);
}
