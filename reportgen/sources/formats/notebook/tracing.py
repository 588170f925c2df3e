"""Follows the literals in a notebook's source to each call of `train()`. Nothing is executed or imported.

    steps = 300
    args = TrainingArguments("out", save_steps=steps, seed=pick_seed())
    args.load_best_model_at_end = True
    Trainer(model, args).train()        ->  save_steps=300, seed unknown, load_best_model_at_end=True

A value is a literal, one of the small classes below, or UNKNOWN. Whatever a branch or a loop may change is unknown
after it.
"""

import ast
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from reportgen.sources.formats.notebook.arguments import UNKNOWN, Arguments, Fields, construct_arguments, is_literal
from reportgen.sources.formats.notebook.syntax import parse_cell

# The classes of transformers and their subclasses, and those of TRL. Other configs are of a model or an adapter.
ARGUMENTS_CLASS = re.compile(
    r"TrainingArguments\b|\b(?:SFT|DPO|OnlineDPO|GRPO|KTO|ORPO|CPO|BCO|RLOO|GKD|PRM|Reward)Config\b"
)
_READING_METHODS = ("get", "items", "keys", "values", "to_dict", "to_json_string", "to_sanitized_dict")
# A long notebook has about 20,000 nodes. Functions that call each other could multiply them without end.
_MAX_NODES = 300_000


class TooComplex(Exception):
    """The source has too much code to follow."""


@dataclass(frozen=True)
class _Imported:
    name: str


@dataclass(frozen=True)
class _Function:
    definition: ast.FunctionDef


class _Trainer(Fields):
    """A Trainer. Its only known attribute is `args`."""


class _Class(Fields):
    """A class of the notebook's own, which often only holds constants."""


@dataclass(frozen=True)
class TrainCall:
    """A call of a Trainer's `train()`."""

    arguments: Arguments
    """The Trainer's arguments at that moment."""
    may_resume: bool
    is_conditional: bool
    """Whether it is in a branch or a loop, and so may not have run exactly once."""


class Tracer:
    """Keeps the names of a notebook while it is given the cells in the order in which they ran."""

    def __init__(self) -> None:
        self._names: ChainMap[str, object] = ChainMap()
        self._constructed: list[Arguments] = []
        self._calls: list[TrainCall] = []
        self._branch_depth = 0
        self._node_count = 0

    def trace_cell(self, source: str) -> list[TrainCall]:
        """Follow a cell that has run, and return its calls of `train()`."""
        self._calls = []
        statements = parse_cell(source)
        if statements is None:
            self._forget_mentioned(source)
        else:
            self._trace_block(statements)
        return self._calls

    def forget_cell(self, source: str) -> None:
        """Forget whatever a cell changes, because it is unknown whether it ran, or how far."""
        statements = parse_cell(source)
        if statements is None:
            self._forget_mentioned(source)
        else:
            self._forget_changed(statements)

    # Statements

    def _trace_block(self, statements: Sequence[ast.stmt]) -> object:
        """Follow statements in turn. Return what a `return` among them gives, or UNKNOWN."""
        for statement in statements:
            if isinstance(statement, ast.Return):
                return self._evaluate(statement.value)
            self._trace_statement(statement)
        return UNKNOWN

    def _trace_statement(self, statement: ast.stmt) -> None:
        self._count_node()
        match statement:
            case ast.Expr(value=expression):
                self._evaluate(expression)
            case ast.Assign(targets=targets, value=expression):
                value = self._evaluate(expression)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target=target, value=expression):
                self._assign(target, self._evaluate(expression))
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                for alias in aliases:
                    self._names[alias.asname or alias.name] = _Imported(alias.name)
            case ast.FunctionDef(name=name):
                self._names[name] = _Function(statement)
            case ast.ClassDef(name=name, body=body):
                attributes, _ = self._trace_in_scope(body, {})
                self._names[name] = _Class(attributes, is_complete=False)
            case ast.With(items=items, body=body):
                self._forget_changed(items)
                self._trace_block(body)
            case ast.If(body=body, orelse=otherwise):
                self._trace_branches([body, otherwise])
            case ast.For(body=body) | ast.While(body=body):
                self._forget_changed([statement])  # An earlier round may have changed it.
                self._trace_branches([body, statement.orelse])
            case ast.Try(body=body, handlers=handlers):
                self._trace_branches([body + statement.orelse, *[handler.body for handler in handlers]])
                self._trace_block(statement.finalbody)
            case _:
                self._forget_changed([statement])

    def _trace_branches(self, branches: list[list[ast.stmt]]) -> None:
        self._branch_depth += 1
        for branch in branches:
            self._trace_block(branch)
            self._forget_changed(branch)
        self._branch_depth -= 1

    def _trace_in_scope(self, body: list[ast.stmt], names: dict[str, object]) -> tuple[dict[str, object], object]:
        """Follow the body of a function or class. Return its own names, and what it returns."""
        outer_names = self._names
        self._names = ChainMap(names, outer_names.maps[-1])
        returned = self._trace_block(body)
        self._names = outer_names
        return names, returned

    def _assign(self, target: ast.expr, value: object) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        elif isinstance(target, ast.Attribute | ast.Subscript):
            owner, key = self._owner_and_key(target)
            if isinstance(owner, Fields) and isinstance(key, str):
                owner.values[key] = value
            elif isinstance(owner, Fields):
                owner.forget()
        else:
            self._forget_changed([target])

    def _forget_changed(self, code: Iterable[ast.AST]) -> None:
        """Forget the names and fields that some code may change."""
        changed_names = []
        for node in self._walk(code):
            match node:
                case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.FunctionDef(name=name):
                    changed_names.append(name)
                case ast.ClassDef(name=name):
                    changed_names.append(name)
                case ast.Global(names=names):
                    self._names.maps[-1].update(dict.fromkeys(names, UNKNOWN))
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    self._assign(node, UNKNOWN)
                case ast.Call():
                    self._forget_mutated(node)
        self._names.update(dict.fromkeys(changed_names, UNKNOWN))

    def _forget_mutated(self, call: ast.Call) -> None:
        """Forget the fields that a call may change, as `args.set_save(...)` or `setattr(args, ...)` do."""
        mutated: list[object] = []
        match call.func:
            case ast.Attribute(value=owner, attr=method) if method not in (*_READING_METHODS, "copy"):
                mutated = [self._look_up(owner)]
                if isinstance(mutated[0], _Trainer):  # A Trainer's methods leave its arguments as they are.
                    return
            case ast.Name(id=name) if name == "setattr" or isinstance(self._names.get(name), _Function):
                mutated = [self._look_up(argument) for argument in call.args]
        for value in mutated:
            if isinstance(value, Fields):
                value.forget()

    def _forget_mentioned(self, source: str) -> None:
        """Forget every name in a cell that could not be parsed."""
        for name in set(re.findall(r"\w+", source)):
            value = self._names.get(name)
            if isinstance(value, Fields):
                value.forget()
            if not isinstance(value, _Imported) and not ARGUMENTS_CLASS.search(name):
                self._names[name] = UNKNOWN

    # Expressions

    def _evaluate(self, node: ast.expr | None) -> object:
        self._count_node()
        match node:
            case ast.Call():
                return self._evaluate_call(node)
            case ast.Dict(keys=keys, values=values):
                return self._evaluate_dict(keys, values)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
                return -number
            case ast.Constant() | ast.Name() | ast.Attribute() | ast.Subscript() | None:
                return self._look_up(node)
        self._forget_changed([node])
        return UNKNOWN

    def _look_up(self, node: ast.expr | None) -> object:
        """Return the value of a literal, a name or a field. This follows no call, and so changes nothing."""
        match node:
            case ast.Constant(value=value) if is_literal(value):
                return value
            case ast.Name(id=name):
                return self._names.get(name, UNKNOWN)
            case ast.Attribute(value=owner_node, attr="__dict__") | ast.Call(ast.Name("vars"), [owner_node]):
                return self._look_up(owner_node)
            case ast.Attribute() | ast.Subscript():
                owner, key = self._owner_and_key(node)
                if isinstance(owner, Fields) and isinstance(key, str):
                    return owner.get(key)
        return UNKNOWN

    def _owner_and_key(self, node: ast.Attribute | ast.Subscript) -> tuple[object, object]:
        key = node.attr if isinstance(node, ast.Attribute) else self._look_up(node.slice)
        return self._look_up(node.value), key

    def _evaluate_dict(self, keys: list[ast.expr | None], values: list[ast.expr]) -> Fields:
        fields = Fields()
        for key_node, value_node in zip(keys, values, strict=True):
            key, value = self._evaluate(key_node), self._evaluate(value_node)
            if key_node is None:  # As in {**other}.
                fields.update(value)
            elif isinstance(key, str):
                fields.values[key] = value
            else:
                fields.forget()
        return fields

    def _evaluate_keywords(self, call: ast.Call) -> Fields:
        """Return the keywords of a call. Python refuses one that is given twice, so `**` replaces none."""
        keywords = Fields()
        for keyword in call.keywords:
            value = self._evaluate(keyword.value)
            if keyword.arg:
                keywords.values[keyword.arg] = value
            elif isinstance(value, Fields):
                keywords.values.update(value.values)
                keywords.is_complete &= value.is_complete
            else:
                keywords.is_complete = False
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            keywords.is_complete = False
        return keywords

    def _evaluate_call(self, call: ast.Call) -> object:
        positional = [self._evaluate(argument) for argument in call.args]
        keywords = self._evaluate_keywords(call)
        function = self._look_up(call.func)
        if isinstance(function, _Function):
            return self._trace_function(function.definition, positional, keywords)

        name = function.name if isinstance(function, _Imported) else _last_name(call.func)
        if ARGUMENTS_CLASS.search(name):
            if isinstance(function, _Class):  # A subclass may have other defaults.
                keywords.is_complete = False
            self._constructed.append(construct_arguments(keywords))
            return self._constructed[-1]
        if name.endswith("Trainer"):
            given = [value for value in (*positional, *keywords.values.values()) if isinstance(value, Arguments)]
            return _Trainer({"args": given[0] if len(given) == 1 else UNKNOWN}, is_complete=False)
        if name == "dict" and not positional:
            return keywords
        if isinstance(call.func, ast.Attribute):
            return self._trace_method(call, call.func, positional, keywords)
        self._forget_mutated(call)
        return UNKNOWN

    def _trace_method(
        self, call: ast.Call, method: ast.Attribute, positional: list[object], keywords: Fields
    ) -> object:
        owner = self._evaluate(method.value)
        if method.attr == "train":
            resume = positional[0] if positional else keywords.get("resume_from_checkpoint", None)
            self._record_training(owner, _last_name(method.value), may_resume=resume not in (None, False))
        elif method.attr == "update" and isinstance(owner, Fields):
            for other in (*positional, keywords):
                owner.update(other)
        elif method.attr == "copy" and isinstance(owner, Fields):
            return owner.copy()
        else:
            self._forget_mutated(call)
        return UNKNOWN

    def _record_training(self, owner: object, owner_name: str, *, may_resume: bool) -> None:
        arguments: object = UNKNOWN
        if isinstance(owner, _Trainer):
            arguments = owner.get("args")
        elif "trainer" not in owner_name.lower():  # A model has a train() too.
            return
        elif owner_name not in self._names and len(self._constructed) == 1:
            # The cell that made the Trainer is gone, but only one set of arguments existed.
            arguments = self._constructed[0]

        known = arguments.copy() if isinstance(arguments, Arguments) else Arguments(is_complete=False)
        self._calls.append(TrainCall(known, may_resume, is_conditional=self._branch_depth > 0))

    def _trace_function(self, definition: ast.FunctionDef, positional: list[object], keywords: Fields) -> object:
        """Follow a call of one of the notebook's own functions, and return its value."""
        names = self._bind_parameters(definition.args, positional, keywords)
        # While its body is followed, the function is unknown. That ends a recursion.
        notebook_names = self._names.maps[-1]
        is_global = isinstance(notebook_names.get(definition.name), _Function)
        if is_global:
            notebook_names[definition.name] = UNKNOWN
        _, returned = self._trace_in_scope(definition.body, names)
        if is_global:
            notebook_names[definition.name] = _Function(definition)

        return_count = sum(isinstance(node, ast.Return) for node in self._walk([definition]))
        return returned if return_count == 1 else UNKNOWN

    def _bind_parameters(
        self, signature: ast.arguments, positional: list[object], keywords: Fields
    ) -> dict[str, object]:
        by_position = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        by_keyword = [parameter.arg for parameter in signature.kwonlyargs]
        defaults: dict[str, ast.expr | None] = dict(zip(by_keyword, signature.kw_defaults, strict=True))
        defaults.update(zip(reversed(by_position), reversed(signature.defaults), strict=False))

        names: dict[str, object] = {}
        other_keywords = keywords.copy()
        for name in (*by_position, *by_keyword):
            default = defaults.get(name)
            # A default that is a name has the value from the time of the definition, which is gone.
            names[name] = keywords.get(name, default.value if isinstance(default, ast.Constant) else UNKNOWN)
            other_keywords.values.pop(name, None)
        if keywords.is_complete:  # Otherwise a `*` may have shifted them.
            names.update(zip(by_position, positional, strict=False))
        if signature.vararg:
            names[signature.vararg.arg] = UNKNOWN
        if signature.kwarg:
            names[signature.kwarg.arg] = other_keywords
        return names

    def _walk(self, code: Iterable[ast.AST]) -> Iterator[ast.AST]:
        for tree in code:
            for node in ast.walk(tree):
                self._count_node()
                yield node

    def _count_node(self) -> None:
        self._node_count += 1
        if self._node_count > _MAX_NODES:
            raise TooComplex


def _last_name(node: ast.expr) -> str:
    """Return `Trainer` for both `Trainer` and `transformers.Trainer`, and "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
