-- Used by `abide store check`.

CREATE FUNCTION abide.is_json(_text text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN _text::json IS NOT NULL;
EXCEPTION
    WHEN invalid_text_representation THEN RETURN false;
    -- The JSON is nested too deeply for the server to parse, which is not damage.
    WHEN statement_too_complex THEN RETURN true;
END $$;
