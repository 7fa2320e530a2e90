"""A small vocabulary for building Geometry Nodes trees."""

from collections import Counter

import bpy


class Tree:
    """A new node group with a geometry output."""

    def __init__(self, name: str, **input_socket_types: str) -> None:
        self.group = bpy.data.node_groups.new(name, "GeometryNodeTree")
        interface = self.group.interface
        interface.new_socket("Geometry", in_out="OUTPUT", socket_type="NodeSocketGeometry")
        for key, socket_type in input_socket_types.items():
            interface.new_socket(_socket_name(key), in_out="INPUT", socket_type=socket_type)
        self.inputs = self.group.nodes.new("NodeGroupInput").outputs

    def node(self, node_type: str, **properties: object) -> bpy.types.Node:
        node = self.group.nodes.new(node_type)
        for name, value in properties.items():
            setattr(node, name, value)
        return node

    def feed(self, node: bpy.types.Node, *values: object) -> bpy.types.NodeOutputs:
        """Link or set the node's inputs in order, and return its outputs."""
        for socket, value in zip(node.inputs, values, strict=False):
            if isinstance(value, bpy.types.NodeSocket):
                self.group.links.new(value, socket)
            else:
                socket.default_value = value
        return node.outputs

    def call(self, node_type: str, *values: object, **properties: object) -> bpy.types.NodeSocket:
        """Add and feed a node, and return its first output."""
        return self.feed(self.node(node_type, **properties), *values)[0]

    def math(self, operation: str, *values: object) -> bpy.types.NodeSocket:
        return self.call("ShaderNodeMath", *values, operation=operation)

    def finish(self, geometry: bpy.types.NodeSocket) -> bpy.types.NodeTree:
        self.feed(self.node("NodeGroupOutput"), geometry)
        self._arrange_in_columns()
        return self.group

    def _arrange_in_columns(self) -> None:
        columns: dict[str, int] = {}
        heights: Counter[int] = Counter()
        # Creation order is a dependency order, since a node is fed by earlier ones.
        for node in self.group.nodes:
            sources = [link.from_node.name for link in self.group.links if link.to_node == node]
            column = max((columns[source] + 1 for source in sources), default=0)
            columns[node.name] = column
            node.location = (220 * column, -280 * heights[column])
            heights[column] += 1


def _socket_name(keyword: str) -> str:
    return keyword.replace("_", " ").title()
