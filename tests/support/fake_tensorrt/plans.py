"""What a fake plan holds: an ONNX model, and how and where it was built."""

import functools
import json
from dataclasses import asdict, dataclass, field

import onnx
import onnxruntime

MAGIC = b"ftrt"
_DATA_DEPENDENT = {"NonZero", "NonMaxSuppression"}


@dataclass
class FakePlan:
    version: str = "10.3.0"
    gpu: str = "Fake GPU"
    capability: tuple = (8, 6)
    profiles: list = field(default_factory=lambda: [{}])  # input name: (min, opt, max)
    precision: str | None = None  # of its layers; None keeps only their names
    flags: tuple = ()
    strongly_typed: bool = False
    on_host: tuple = ()
    dtypes: dict = field(default_factory=dict)  # tensor name: a name in DataType
    layouts: dict = field(default_factory=dict)  # tensor name: a name in TensorFormat
    host_code: bool = False
    plugin: str | None = None

    def dump(self, model):
        return MAGIC + json.dumps(asdict(self)).encode() + b"\n" + model.SerializeToString()


def load(data):
    header, _, model = bytes(data[len(MAGIC) :]).partition(b"\n")
    return FakePlan(**json.loads(header)), _network(model)


class Network:
    """An ONNX model's signature, and a session that computes it."""

    def __init__(self, data):
        graph = onnx.load_from_string(data).graph
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
        self.inputs = [tensor.name for tensor in self.session.get_inputs()]
        self.outputs = [tensor.name for tensor in self.session.get_outputs()]
        self.shapes, self.dtypes = {}, {}
        for tensor in (*graph.input, *graph.output):
            kind = tensor.type.tensor_type
            self.shapes[tensor.name] = declared_shape(tensor)
            self.dtypes[tensor.name] = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        self.data_dependent = set()
        for node in graph.node:
            if node.op_type in _DATA_DEPENDENT or self.data_dependent.intersection(node.input):
                self.data_dependent.update(node.output)

    def run(self, feed):
        feed = {name: array.astype(self.dtypes[name]) for name, array in feed.items()}
        return dict(zip(self.outputs, self.session.run(None, feed), strict=True))


_network = functools.lru_cache(maxsize=8)(Network)


def declared_shape(tensor):
    return tuple(side.dim_value or -1 for side in tensor.type.tensor_type.shape.dim)
