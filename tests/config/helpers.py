import base64
import os


def sees(plan, path):
    """Whether the content of this host path would reach the run."""
    view = plan.view
    above = {str(step) for step in (path, *path.parents)}
    shown = {*view.visible, *view.layers}
    return bool(above & shown) and not above.intersection(view.hidden)


def destinations(plan):
    return [next(iter(offer.selection.patterns.values())) for offer in plan.offers]


def generated(plan, path):
    return base64.b64decode(plan.view.files[str(path)])


def link(user, path, target):
    path = user.project / path
    user.mkdir(path.parent)
    path.symlink_to(target)
    os.lchown(path, user.uid, user.uid)
    return path


def shell(user, script, **options):
    result = user.bare(f"set -e; {script}", **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def repository(user, path):
    identity = "-c user.name=Test -c user.email=test@example.org"
    shell(user, f"git init -q {path}; git -C {path} {identity} commit -q --allow-empty -m first")
    return path
