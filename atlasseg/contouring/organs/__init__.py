"""The steps of the method that concern one organ: refine, draft, mend and judge."""
