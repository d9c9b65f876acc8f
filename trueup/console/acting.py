"""From a form to a preview, and from that to the act.

A preview does the act and rolls it back, so it cannot disagree with it. What was previewed stays on the server, and is
done once however often it is confirmed, and only if nobody has acted on the workspace in between.
"""

import asyncio
import contextlib
import re
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime

import structlog
from aiohttp import web
from pydantic import ValidationError

from runtime.errors import ERROR_ADVICE, TrueupError
from tables import operators, plans
from tables.errors import BlockedError, DatabaseUnavailableError, LoginRefusedError
from tables.visitors import NotAdmittedError
from trueup.console.acts import ACTS, Act, ExtendTrial, Link, Sync
from trueup.console.rendering import templates, url
from trueup.console.visit import NO_KEY, Visit, see_other
from trueup.diagnosis import effects, search
from trueup.diagnosis.effects import Effect
from trueup.diagnosis.live import Read

log = structlog.get_logger()

_MOST_PROPOSALS = 50
_SYNC_SECONDS = 4

templates.globals["acts"] = ACTS


@dataclass
class Proposal:
    act: Act
    form: str  # Its address.
    typed: dict[str, str]
    mark: str
    effects: list[Effect]
    warnings: list[str] = field(default_factory=list)
    customer: search.Customer | None = None  # For a link or a sync.
    token: str = field(default_factory=lambda: secrets.token_urlsafe(16))
    doing: asyncio.Task[bool] | None = None
    is_done: bool = False

    @property
    def syncs(self) -> bool:
        return isinstance(self.act, Link | Sync)


def _chosen(visit: Visit) -> str:
    if (name := visit.request.match_info["name"]) not in ACTS:
        raise web.HTTPNotFound
    if ACTS[name].function not in visit.functions:
        raise NotAdmittedError(f"The role {visit.session.role} may not do this. Ask for the `operator` profile.")
    return name


def _parts(visit: Visit, name: str) -> tuple[dict[str, str], dict[str, str]]:
    """What the link has chosen, and what is typed. Ids stay in the address, where no browser alters them."""
    kind, query = ACTS[name], visit.request.query
    fixed = {key: query[key] for key in ("workspace", *kind.chosen) if query.get(key)}
    # Whoever comes back from a preview finds what they had typed.
    last = next(reversed(visit.session.proposals.values()), None)
    earlier = last.typed if last and not last.doing and last.form == visit.request.raw_path else query
    given = visit.form or earlier
    return fixed, {key: given.get(key, "").strip() for key in kind.model_fields.keys() - fixed.keys()}


async def _form(visit: Visit, name: str, errors: dict[str, str]) -> web.Response:
    (fixed, typed), catalogue = _parts(visit, name), await plans.required(visit.db)
    shown = {"name": name, "fixed": fixed, "given": typed, "errors": errors, "catalogue": catalogue}
    return visit.page("act.html", 422 if errors else 200, year=datetime.now(UTC).year, **shown)


async def ask(visit: Visit) -> web.Response:
    return await _form(visit, _chosen(visit), {})


async def preview(visit: Visit) -> web.Response:
    name = _chosen(visit)
    fixed, typed = _parts(visit, name)
    try:
        act = ACTS[name].model_validate(
            fixed | {key: value for key, value in typed.items() if value or key == "reason"}
        )
        proposal = await _propose(visit, act, visit.request.raw_path, typed)
    except ValidationError as error:
        words = {str(e["loc"][0]): "Fill this in." if e["type"] == "missing" else e["msg"] for e in error.errors()}
        return await _form(visit, name, {key: said.removeprefix("Value error, ") for key, said in words.items()})
    except (NotAdmittedError, LoginRefusedError):
        raise
    except TrueupError as error:
        return await _form(visit, name, {"": _in_plain_words(error)})
    return _to_preview(visit, proposal)


def _in_plain_words(error: TrueupError) -> str:
    return re.sub(r"^Postgres: (.)", lambda found: found[1].upper(), str(error))


def _to_preview(visit: Visit, proposal: Proposal) -> web.Response:
    """A preview has an address, so that going back to it shows whether it was confirmed."""
    proposals = visit.session.proposals
    proposals[proposal.token] = proposal
    while len(proposals) > _MOST_PROPOSALS:
        del proposals[next(iter(proposals))]
    return see_other(url("/confirm", token=proposal.token))


def _proposal(visit: Visit) -> Proposal:
    if not (proposal := visit.session.proposals.get(visit.request.query.get("token", ""))):
        raise NotAdmittedError("That preview is out of date, so it does nothing. Start again from the workspace.")
    return proposal


async def show(visit: Visit) -> web.Response:
    return visit.page("preview.html", proposal=_proposal(visit))


async def _propose(visit: Visit, act: Act, form: str, typed: dict[str, str]) -> Proposal:
    async with visit.db.transaction(acting=True) as db:
        concerned = await act.concerns(db)
        mark, known_as = await operators.take_turn(db, concerned), await operators.identify(db, act.workspace)
        before = [await effects.look(db, workspace) for workspace in concerned]
        await act.do(db)
        found = [Effect(look, await effects.look(db, look.standing.workspace_id)) for look in before]
        await db.roll_back()
    proposal = Proposal(act, form, typed, mark, found)
    was, then = found[0].before.standing, found[0].after.standing
    if known_as.workspace_id != act.workspace:
        if known_as.customer_id:
            raise TrueupError(f"{act.workspace} is an id of Stripe's. Give the workspace's own.")
        kind = "That is an email, and trueup has" if search.email_in(act.workspace) else "trueup has"
        proposal.warnings.append(f"{kind} never heard of a workspace {act.workspace}. Check the id: this creates it.")
    if act.gives and (in_vain := found[0].in_vain):
        proposal.warnings.append(in_vain)
    if isinstance(act, ExtendTrial) and was.price_id and was.status == "trialing":
        proposal.warnings.append("Stripe runs a trial too. This does not move that one, or its first invoice.")
    if isinstance(act, Link) and was.price_id and was.customer_id != act.customer:
        proposal.warnings.append(
            f"Its present customer, {was.customer_id}, pays for {was.synced_plan}. Stripe goes on billing them. Until "
            f"the new one has been synced, which takes a running worker a second, it is on {then.effective_plan}."
        )
    if proposal.syncs:
        await _ask_stripe(visit, proposal, str(then.customer_id))
    return proposal


async def _ask_stripe(visit: Visit, proposal: Proposal, customer: str) -> None:
    """What a link or a sync gives is known only once a worker has read Stripe, so the preview reads it too."""
    proposal.customer = await search.describe_one(visit.db, visit.console.stripe, customer)
    if isinstance(proposal.act, Link):
        search.require_linkable(proposal.customer)
    if not isinstance(said := proposal.customer.live, Read):
        proposal.warnings.append(
            f"Stripe could not be read: {said.error}. {ERROR_ADVICE[said.error_kind]}" if said else NO_KEY
        )
    if not (await operators.obstacles(visit.db)).has_worker:
        proposal.warnings.append("No worker is running, so the sync will wait until one is.")


async def confirm(visit: Visit) -> web.Response:
    proposal = _proposal(visit)
    # A second click waits for the first, whose request the browser has dropped.
    proposal.doing = proposal.doing or asyncio.create_task(_do(visit, proposal))
    try:
        is_done = await asyncio.shield(proposal.doing)
    except BlockedError:
        proposal.doing = None
        raise TrueupError("The workspace is busy, so nothing was done. Go back, and confirm it again.") from None
    except DatabaseUnavailableError as error:
        raise DatabaseUnavailableError(f"{error} It may have been done: look at the workspace's timeline.") from None
    if is_done:
        return see_other(url("/workspace", id=proposal.act.workspace, done=proposal.token))
    again = await _propose(visit, proposal.act, proposal.form, proposal.typed)
    again.warnings.insert(
        0, "Nothing was done, because the workspace has changed since your preview. This is the new one."
    )
    return _to_preview(visit, again)


async def _do(visit: Visit, proposal: Proposal) -> bool:
    act = proposal.act
    async with visit.db.transaction(acting=True) as db:
        if await operators.take_turn(db, await act.concerns(db)) != proposal.mark:
            return False
        await act.do(db)
    proposal.is_done = True
    log.info("done by hand", act=act.title, workspace=act.workspace, role=visit.session.role)
    visit.console.status.expire()
    # The page that follows should show the result, which takes a moment.
    with contextlib.suppress(TrueupError):
        deadline = asyncio.get_running_loop().time() + _SYNC_SECONDS
        while (
            proposal.syncs and asyncio.get_running_loop().time() < deadline and await _is_syncing(visit, act.workspace)
        ):
            await asyncio.sleep(0.1)
    return True


async def _is_syncing(visit: Visit, workspace: str) -> bool:
    async with visit.db.transaction() as db:
        return await operators.is_waiting(db, workspace) and (await operators.obstacles(db)).has_worker
