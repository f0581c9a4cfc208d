"""Every kernel that differs from a given one by one small slip."""

import ast
import copy

OPERATORS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add],
    ast.Div: [ast.Mult],
    ast.FloorDiv: [ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.BitAnd: [ast.BitOr],
    ast.Lt: [ast.LtE, ast.Gt, ast.NotEq],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.NotEq],
    ast.Eq: [ast.NotEq, ast.GtE, ast.LtE],
}
FUNCTIONS = {
    "max": ["min", "sum"],
    "min": ["max", "sum"],
    "sum": ["max"],
    "maximum": ["minimum"],
    "exp": ["exp2"],
    "atomic_add": ["store", "atomic_max", "atomic_xchg"],
    "atomic_max": ["store", "atomic_min", "atomic_add", "atomic_xchg"],
    "float32": ["float16"],
    "int64": ["int32"],
}
# A name may be mistaken for another of its kind.
ALIKE = [
    {"row", "col"},
    {"rows", "cols"},
    {"row_stride", "col_stride"},
    {"BLOCK_ROWS", "BLOCK_COLS"},
    {"i", "j"},
    {"n", "m", "depth"},
    {"a", "b"},
    {"left", "middle", "right"},
    {"x_ptr", "a_ptr", "b_ptr", "bias_ptr", "out_ptr"},
    {"BINS", "BLOCK"},
    {"BLOCK_M", "BLOCK_N", "BLOCK_K", "BLOCK_Q"},
    {"across", "down"},
    {"high", "wide"},
    {"dy", "weight"},
    {"largest", "larger"},
    {"query", "key"},
    {"k_ptr", "v_ptr"},
]


def expression(text):
    return ast.parse(text, mode="eval").body


def changed(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def slips(node, names):
    """What might have been written in place of one node."""
    match node:
        case ast.BinOp(left, op, right):
            yield from (changed(node, op=other()) for other in OPERATORS.get(type(op), ()))
            yield from (left, right)
        case ast.Compare(_, [op], _):
            yield from (changed(node, ops=[other()]) for other in OPERATORS.get(type(op), ()))
        case ast.UnaryOp(_, operand):
            yield operand
        case ast.Constant(int() | float() as value):
            yield from (expression(repr(value + step)) for step in (-1, 1))
        case ast.Name("BLOCK" | "BINS" | "BLOCK_ROWS" | "BLOCK_COLS"):
            yield from map(expression, ("4", "128"))
        case ast.Attribute(_, name):
            yield from (changed(node, attr=other) for other in FUNCTIONS.get(name, ()))
        case ast.Call(ast.Name("float")):
            yield from map(expression, ("0.0", "1e30"))
        case ast.Call(function, arguments, keywords):
            for unwanted in ({"other"}, {"mask", "other"}):
                if any(word.arg == min(unwanted) for word in keywords):
                    yield changed(node, keywords=[w for w in keywords if w.arg not in unwanted])
            if ast.unparse(function) == "tl.where":
                yield from arguments[1:]
            elif ast.unparse(function) in ("tl.sqrt", "tl.exp", "tl.cumsum"):
                yield arguments[0]
            elif ast.unparse(function) == "tl.cdiv":
                yield ast.BinOp(arguments[0], ast.FloorDiv(), arguments[1])
        case ast.AugAssign(target, _, value):
            yield ast.Assign([target], value, lineno=0)
        case ast.While(test, body):
            yield ast.If(test, body, [])
        case ast.Expr():
            yield ast.Pass()
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        for kind in (kind for kind in ALIKE if node.id in kind):
            yield from map(expression, sorted((kind & names) - {node.id}))


class Swap(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def mutants(source, earlier=""):
    """Each mutant's source, by the first line in which it differs, unless `earlier` has that."""
    tree = ast.parse(source)
    original = ast.unparse(tree).splitlines()
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    found, known = {}, {line.strip() for line in ast.unparse(ast.parse(earlier)).splitlines()}
    for node in (node for statement in tree.body[-1].body for node in ast.walk(statement)):
        for slip in slips(node, names):
            twin, old = copy.deepcopy((tree, node))
            text = ast.unparse(Swap(old, slip).visit(twin))
            lines = zip(text.splitlines(), original, strict=True)
            line, was = next((new, was) for new, was in lines if new != was)
            if was.strip() not in known:
                found[line.strip()] = text
    return found
