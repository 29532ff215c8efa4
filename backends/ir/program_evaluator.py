"""Evaluates a program's stages on the host, computing only the elements that the requested outputs depend on."""

from collections.abc import Iterator, Sequence

import numpy as np

from .arrays import Array
from .gather import OperandReader, split_into_batches
from .interpreter import Interpreter
from .program import Program, find_loads
from .stages import build_stages, find_last_uses

_EMPTY_ARRAY = np.zeros(0)


class ProgramEvaluator:
    """Computes each required element once, so the cost is proportional to the rows that contain `output_indices`."""

    def __init__(self, program: Program, operands: Sequence[Array], output_indices: Array) -> None:
        self._stages, self._operands, self._output_indices = build_stages(program), operands, output_indices
        self._required_masks = [np.zeros(stage.program.output.shape, bool) for stage in self._stages[:-1]]
        for stage_index in reversed(range(len(self._stages))):
            self._mark_required_elements(stage_index)

    def run(self, interpreter: Interpreter) -> Array:
        """Return the outputs at `output_indices`, in the value representation of `interpreter`."""
        tensors, last_use = list(self._operands), find_last_uses(self._stages)
        for stage_index, required_mask in enumerate(self._required_masks):
            values = self._evaluate_stage(interpreter, stage_index, tensors)
            tensors.append(np.zeros(required_mask.shape, values.dtype))
            tensors[-1][required_mask] = values
            for source in self._stages[stage_index].sources:
                if last_use[source] == stage_index:
                    tensors[source] = _EMPTY_ARRAY  # free the tensor: a sort has hundreds of stages
        return self._evaluate_stage(interpreter, len(self._required_masks), tensors)

    def _evaluate_stage(self, interpreter: Interpreter, stage_index: int, tensors: Sequence[Array]) -> Array:
        program, sources = self._stages[stage_index].program, self._stages[stage_index].sources
        batch_results = []
        for output_indices in self._iter_batches(stage_index):
            reader = OperandReader(program.indexing, [tensors[source] for source in sources], output_indices)
            workgroup_reduction = program.options.workgroup_reduction
            result = interpreter.run(
                program.kernel, reader.read_values(), reader.read_terms(), workgroup_reduction=workgroup_reduction
            )
            batch_results.append(np.broadcast_to(result, output_indices.shape))
        return np.concatenate(batch_results)

    def _iter_batches(self, stage_index: int) -> Iterator[Array]:
        output_indices = (
            np.flatnonzero(self._required_masks[stage_index])
            if stage_index < len(self._required_masks)
            else self._output_indices
        )
        return split_into_batches(self._stages[stage_index].program.indexing, output_indices)

    def _mark_required_elements(self, stage_index: int) -> None:
        """Mark the elements of earlier stages' results that the stage at `stage_index` reads."""
        stage, first_result_index = self._stages[stage_index], len(self._operands)
        indexing = stage.program.indexing
        loads = find_loads([*indexing.values.values(), *indexing.terms.values()])
        loads = [node for node in loads if stage.sources[node.value] >= first_result_index]
        if not loads:
            return
        for output_indices in self._iter_batches(stage_index):
            reader = OperandReader(indexing, (), output_indices)
            for node in loads:
                required_mask = self._required_masks[stage.sources[node.value] - first_result_index]
                required_mask[tuple(map(reader.read, node.args))] = True
