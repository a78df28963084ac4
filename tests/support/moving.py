"""Other apps' files, made small, and a chat's tree in a form that is easy to compare."""

import io
import json
import tempfile
import zipfile
from pathlib import Path

from PIL import Image

CHARACTER = "name: Ivo\ngreeting: Hello\ncontext: A ferryman."
GREETING = "<|BEGIN-VISIBLE-CHAT|>"


def picture(colour="teal"):
    Image.new("RGB", (8, 8), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def lines(*values):
    return "\n".join(each if isinstance(each, str) else json.dumps(each) for each in values)


def write_files(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(as_bytes(content))
    return folder


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, as_bytes(content))
    return file.getvalue()


def tgw_chat(*rows, **metadata):
    visible = [["<script>", "<audio>"] for _ in rows]
    return {"internal": list(rows), "visible": visible, "metadata": metadata}


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(texts)]


def node(parent, role, text="", **message):
    content = {"content_type": "text", "parts": [text]}
    return {"parent": parent, "message": {"author": {"role": role}, "content": content} | message}


def chatgpt_chat(id_, current=None, **mapping):
    return {"id": id_, "title": id_, "current_node": current, "mapping": mapping}


def bring(services, content, name="chat.json"):
    return services.importer.import_files([(name, as_bytes(content))])


def backup_of(services):
    with tempfile.TemporaryDirectory() as folder:
        services.backups.write(path := Path(folder, "backup.zip"))
        return path.read_bytes()


def only_chat(services):
    [chat] = services.store.chats()
    return chat


def shown(services, chat):
    return [each.content for each in services.store.branch(chat.id)]


def branches(services, chat):
    """Each path from a root to an end, as texts with > between."""
    paths = {None: ()}
    messages = services.store.whole(chat).messages
    for each in messages:
        paths[each.id] = (*paths[each.parent_id], each.content)
    parents = {each.parent_id for each in messages}
    return [" > ".join(path) for id_, path in paths.items() if id_ not in parents]
