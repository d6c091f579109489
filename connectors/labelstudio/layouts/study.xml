{judgement}
<View visibleWhen="choice-selected" whenTagName="personal_data" whenChoiceValue="yes">
{marks}
</View>
{identifiers}
