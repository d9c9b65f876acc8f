"""Rows that give a price in place of a plan, as Stripe's export of subscriptions does."""

from collections import defaultdict

from billing.catalogue import Catalogue
from billing.subscriptions import ENDED, LIVING, Stored
from tables import adoption, plans
from tables.database import Session
from trueup.adoption.rows import whole_number
from trueup.adoption.sheet import Sheet, is_null

COLUMNS = ("status", "quantity", "product")


async def name_plans(db: Session, sheet: Sheet, catalogue: Catalogue) -> None:
    """Gives each such row the plan and the seats that all of its workspace's rows come to, as a sync would."""
    names = {plan.name.lower() for plan in catalogue.plans}
    known = {*catalogue.ignored, *(each for offer in catalogue.offers for each in (*offer.prices, *offer.products))}
    known |= set(await plans.keyed_prices(db))
    workspaces: defaultdict[tuple[str, str], list[tuple[dict[str, str], Stored]]] = defaultdict(list)
    refused = set()
    for number, row in sheet.rows if "status" in sheet.columns else ():
        price, status, quantity, product = (row.get(name, "").strip() for name in ("plan", *COLUMNS))
        status = status.lower().replace(" ", "_").replace("cancelled", "canceled")
        # What has ended grants nothing, so its price may be one that the catalogue has long forgotten.
        if price.lower() in names or not (status in ENDED or known & {price, product}):
            continue
        if status not in (*LIVING, *ENDED):
            problem = f"status must be one of Stripe's, such as active or canceled, to judge {price}"
        elif (units := whole_number(quantity)) is None and not is_null(quantity):
            problem = "quantity is not a whole number in plain digits"
        else:
            item = {"price": price, "product": product, "quantity": units}
            said = {"id": str(number), "status": status, "created": 0, "items": [item]}
            workspaces[row["workspace_id"], row.get("customer_id", "")].append((row, said))
            continue
        sheet.problems.append((number, problem))
        refused.add(number)

    sheet.rows = [(number, row) for number, row in sheet.rows if number not in refused]
    derived = await adoption.derive(db, [[said for _, said in rows] for rows in workspaces.values()])
    for rows, gets in zip(workspaces.values(), derived, strict=True):
        for row, _ in rows:
            row["plan"] = gets.plan or ""
            if "quantity" in sheet.columns:
                row["seats"] = "" if gets.seats is None else str(gets.seats)
    if not workspaces:
        sheet.ignored += [name for name in COLUMNS if name in sheet.columns]
