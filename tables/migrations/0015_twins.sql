-- Of a thin event that did not give its snapshot's id: its object and its second, until catch-up has met that snapshot.
ALTER TABLE trueup.events ADD COLUMN twin text;
