"""The product W_V W_O of one head, read through the model's own layer so that any weight layout works."""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from deduction_lab.errors import InputError
from deduction_lab.patching.backends.attention import PerHead, Scoring
from deduction_lab.patching.backends.decoder import Decoder
from deduction_lab.patching.backends.linear import Linear
from deduction_lab.patching.backends.visitor import StopForward, Visitor
from deduction_lab.patching.nodes import Head


class _OvVisitor(Visitor):
    """Each token attends to itself in one head, and linear layers read the embeddings without norms or biases."""

    def __init__(self, head: Head, embeddings: Tensor, output_projection: Linear) -> None:
        self._head, self._embeddings, self._output_projection = head, embeddings, output_projection

    def project(self, linear: Linear, x: Tensor) -> Tensor:
        if linear.weight.shape[1] != self._embeddings.shape[-1]:
            raise InputError(
                f"the values of head {self._head} are not one matrix product of its layer's input"
            )
        return F.linear(self._embeddings, linear.weight).to(x.dtype)

    def attend(self, q: PerHead, k: PerHead, v: PerHead, scoring: Scoring) -> PerHead:
        z = v.new_zeros(*q.shape[:3], v.shape[3])
        z[:, :, self._head.head] = v[:, :, self._head.head * v.shape[2] // q.shape[2]]
        weight = self._output_projection.weight
        raise StopForward(F.linear(z.flatten(2).to(weight.dtype), weight))


def compute_ov_circuit(decoder: Decoder, head: Head, ids: Tensor) -> Float[Tensor, "attended output"]:
    """Return W_E W_V W_O W_U of `head` over the token `ids`.

    Raises `InputError` if the head has no value matrix of its own that reads the residual stream.
    """
    projection, embeddings = decoder.get_output_projection(head.layer), decoder.embedding[ids][:, None]
    if projection is None or decoder.structures[head.layer].kv_source is not None or decoder.stream_count > 1:
        raise InputError(f"{head} has no value and output matrices of its own, which an OV circuit needs")
    arguments = decoder.capture_arguments(ids[:1, None]).slice_positions(head.layer, 0, 1)
    hidden_states = embeddings.to(decoder.arithmetic.activation_dtype)
    try:
        decoder.call_layer(head.layer, hidden_states, arguments, _OvVisitor(head, embeddings, projection))
    except StopForward as stop:
        return stop.value[:, 0].float() @ decoder.unembedding.weight[ids].float().T
    raise AssertionError(f"layer {head.layer} did not call its attention")
