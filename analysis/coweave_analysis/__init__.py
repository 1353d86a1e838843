"""The science of Coweave as a plain library: tables in, a result out."""
