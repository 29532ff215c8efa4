"""Emulates a fast-math compiler on kernel IR: removes the NaN guards and reassociates float arithmetic."""

from dataclasses import replace

from nanproof.backends.ir.tree import Expr, Function, substitute_nodes

UNGUARDED_HELPERS = {
    "nanproof_add": lambda a, b: a + b,
    "nanproof_subtract": lambda a, b: a - b,
    "nanproof_multiply": lambda a, b: a * b,
    "nanproof_divide": lambda a, b: a * (1.0 / b),
    "nanproof_keep_nan": lambda result, a: result,
    "nanproof_keep_nans": lambda result, a, b: result,
}


def _is_float_sum(node):
    return node.type == "float" and node.op in ("+", "-")


def _reassociate_node(node):
    if not node.args or node.type != "float":
        return node
    left, right = node.args[0], node.args[-1]
    if node.op == "*" and _is_float_sum(left):
        return Expr(left.op, "float", [term * right for term in left.args])
    if _is_float_sum(node) and _is_float_sum(left):
        a, b = left.args
        return Expr(left.op, "float", [a, b + right if left.op == node.op else b - right])
    if _is_float_sum(node) and _is_float_sum(right):
        b, c = right.args
        return Expr(node.op, "float", [left + c if node.op == right.op else left - c, b])
    return node


def apply_fast_math(kernel, *, keeps_barriers=True):
    replacements = UNGUARDED_HELPERS if keeps_barriers else {**UNGUARDED_HELPERS, "nanproof_fence": lambda a: a}

    def rewrite_tree(root, cache):
        def rewrite_node(node):
            args = [rewrite_tree(arg, cache) for arg in node.args]
            if node.op == "call" and node.value.name in replacements:
                return _reassociate_node(replacements[node.value.name](*args))
            if node.op == "call":
                return rewrite_tree(node.value.body, dict(zip(node.value.parameters, args, strict=True)))
            if node.op == "fold":
                loop_cache = {}
                iteration = replace(
                    node.value,
                    next_state=tuple(rewrite_tree(expression, loop_cache) for expression in node.value.next_state),
                )
                return Expr("fold", node.type, args, iteration)
            if node.op == "constant" or not args:
                return node
            return _reassociate_node(Expr(node.op, node.type, args, node.value))

        return substitute_nodes(root, rewrite_node, cache)

    return Function("regrouped", kernel.parameters, rewrite_tree(kernel.body, {}))
