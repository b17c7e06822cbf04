"""Functions that have become methods of `Config`."""

from ppdet_lite.config.values import Config, Origin

value_at, origin_at, with_value = Config.value_at, Config.origin_at, Config.with_value
is_overridden = Config.is_overridden


def is_set_by_user(origin: Origin | None) -> bool:
    return origin is not None and Config({"k": 0}, {"k": origin}).is_set_by_user("k")
