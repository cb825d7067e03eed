"""From an ONNX file to a graph module. Each of these layers imports only from later ones:

model                                              imports a whole model
importer                                           walks the nodes
definitions                                        calls an op's binding
schemas, calls, externals, idioms, legacy, ports   what the walk needs besides
source, contrib                                    the model as plain data
files                                              protobuf and external data
ops                                                a binding for each op
element_types                                      TensorProto's type codes
"""

from pliant.compiler.frontends.onnx.model import import_model

__all__ = ["import_model"]
