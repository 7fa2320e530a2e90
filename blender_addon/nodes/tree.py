"""A small vocabulary for building node trees."""

from collections import Counter, defaultdict
from typing import Any, TypeAlias

import bpy

Socket: TypeAlias = bpy.types.NodeSocket
IS_BLENDER_4 = bpy.app.version < (5, 0)


class Tree:
    """Adds nodes to a tree, and remembers which are its own."""

    def __init__(self, group: bpy.types.NodeTree) -> None:
        self.group = group
        self.nodes: list[bpy.types.Node] = []

    def node(self, node_type: str, **properties: object) -> bpy.types.Node:
        node = self.group.nodes.new(node_type)
        for name, value in properties.items():
            setattr(node, name, value)
        self.nodes.append(node)
        return node

    def feed(self, node: bpy.types.Node, *values: object) -> bpy.types.NodeOutputs:
        """Link or set the node's inputs in order, passing over None, and return its outputs."""
        for socket, value in zip((s for s in node.inputs if s.enabled), values, strict=False):
            if isinstance(value, bpy.types.NodeSocket):
                self.group.links.new(value, socket)
            elif value is not None:
                socket.default_value = value
        return node.outputs

    def call(self, node_type: str, *values: object, **properties: object) -> Socket:
        """Add and feed a node, and return its first output."""
        outputs = self.feed(self.node(node_type, **properties), *values)
        return next(socket for socket in outputs if socket.enabled)

    def math(self, operation: str, *values: object) -> Socket:
        return self.call("ShaderNodeMath", *values, operation=operation)

    def vector(self, operation: str, *values: object) -> Socket:
        return self.call("ShaderNodeVectorMath", *values, operation=operation)

    def arrange(self, top: float = 0) -> None:
        sources = defaultdict(list)
        for link in self.group.links:
            sources[link.to_node].append(link.from_node)
        columns: dict[bpy.types.Node, int] = {}
        heights: Counter[int] = Counter()
        # Creation order is a dependency order, since a node is fed by earlier ones.
        for node in self.nodes:
            column = columns[node] = max((columns.get(s, -1) + 1 for s in sources[node]), default=0)
            node.location = (280 * column, top - 400 * heights[column])
            heights[column] += 1


class GeometryTree(Tree):
    """A new node group with a geometry output. Keywords name its inputs and their types."""

    def __init__(self, name: str, /, **input_types: str) -> None:
        super().__init__(bpy.data.node_groups.new(name, "GeometryNodeTree"))
        interface = self.group.interface
        interface.new_socket("Geometry", in_out="OUTPUT", socket_type="NodeSocketGeometry")
        for key, kind in input_types.items():
            interface.new_socket(key.replace("_", " ").title(), socket_type=f"NodeSocket{kind}")
        self.inputs = self.node("NodeGroupInput").outputs

    def describe(self, name: str, description: str, **properties: object) -> None:
        """Numbers are kept from going below zero."""
        for key, value in {"description": description, **properties}.items():
            setattr(self.group.interface.items_tree[name], key, value)
        if hasattr(socket := self.group.interface.items_tree[name], "min_value"):
            socket.min_value = 0

    def position(self) -> Socket:
        return self.call("GeometryNodeInputPosition")

    def logic(self, operation: str, *values: object) -> Socket:
        return self.call("FunctionNodeBooleanMath", *values, operation=operation)

    def compare(self, a: object, operation: str, b: object, **properties: object) -> Socket:
        return self.call("FunctionNodeCompare", a, b, **properties, operation=operation)

    def count(self, geometry: Socket, component: str) -> Socket:
        return self.call("GeometryNodeAttributeDomainSize", geometry, component=component)

    def statistics(
        self, geometry: Socket, value: Socket, domain: str = "POINT", where: object = None
    ) -> bpy.types.NodeOutputs:
        node = self.node("GeometryNodeAttributeStatistic", domain=domain)
        return self.feed(node, geometry, where, value)

    def object_info(self, item: object) -> bpy.types.NodeOutputs:
        """In the space of the modifier's object."""
        return self.feed(self.node("GeometryNodeObjectInfo", transform_space="RELATIVE"), item)

    def read(self, name: str | Socket, data_type: str = "FLOAT") -> Socket:
        return self.call("GeometryNodeInputNamedAttribute", name, data_type=data_type)

    def store(
        self,
        geometry: Socket,
        name: str | Socket,
        value: object,
        data_type: str,
        where: object = None,
    ) -> Socket:
        return self.call(
            "GeometryNodeStoreNamedAttribute", geometry, where, name, value, data_type=data_type
        )

    def switch(self, condition: object, off: object, on: object, kind: str = "GEOMETRY") -> Socket:
        """Unless the condition is a field, only the chosen input is computed."""
        return self.call("GeometryNodeSwitch", condition, off, on, input_type=kind)

    def without(self, geometry: Socket, *patterns: str) -> Socket:
        """Remove the attributes whose names match."""
        for pattern in patterns:
            node = self.node("GeometryNodeRemoveAttribute")
            choose(node, {"Pattern Mode": "Wildcard"}, pattern_mode="WILDCARD")
            node.inputs["Name"].default_value = pattern
            geometry = self.feed(node, geometry)[0]
        return geometry

    def finish(self, geometry: Socket) -> bpy.types.NodeTree:
        self.feed(self.node("NodeGroupOutput"), geometry)
        self.arrange()
        return self.group


def choose(node: bpy.types.Node, menus: dict[str, str], **blender_4_properties: Any) -> None:
    """Blender 5 turned many node properties into menu inputs."""
    if IS_BLENDER_4:
        for name, value in blender_4_properties.items():
            setattr(node, name, value)
    else:
        for name, value in menus.items():
            node.inputs[name].default_value = value


def input_slot(modifier: bpy.types.NodesModifier, name: str) -> tuple[bpy.types.bpy_struct, str]:
    """What holds a modifier's input, and its path from there."""
    identifier = modifier.node_group.interface.items_tree[name].identifier
    if hasattr(modifier, "properties"):
        return getattr(modifier.properties.inputs, identifier), "value"
    return modifier, f'["{identifier}"]'


def input_path(modifier: bpy.types.NodesModifier, name: str) -> str:
    """The data path of a modifier's input, from its object."""
    holder, path = input_slot(modifier, name)
    return modifier.path_from_id() + path if holder == modifier else holder.path_from_id(path)


def get_input(modifier: bpy.types.NodesModifier, name: str) -> Any:
    holder, path = input_slot(modifier, name)
    return modifier[path[2:-2]] if holder == modifier else holder.value


def set_input(modifier: bpy.types.NodesModifier, name: str, value: object) -> None:
    holder, path = input_slot(modifier, name)
    if holder == modifier:
        modifier[path[2:-2]] = value
    else:
        holder.value = value
    modifier.node_group.interface_update(bpy.context)  # which follows a new object or collection
